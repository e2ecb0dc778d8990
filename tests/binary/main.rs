//! Tests of the real binary. Those marked `ignore` need the lab, which `tests/run` installs.
#![allow(clippy::unwrap_used, reason = "a failed assumption is a failed test")]

mod aks;
mod aws;
mod aws_field_cases;
mod azure;
mod azure_status;
mod command_line;
mod command_step;
mod files;
mod forecast;
mod gates;
mod imports;
mod infra;
mod jobs;
mod journals;
mod keep_serving;
mod kubeconfigs;
mod lab;
mod manual;
mod operators;
mod pairing;
mod placement;
mod plan_pairing;
mod plans;
mod precheck;
mod provisioning;
mod real_nodes;
mod records;
mod recovery;
mod released;
mod rolling;
mod safety;
mod scale;
mod score;
mod stopping;
