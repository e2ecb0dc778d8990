//! The command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum, value_parser};
use jiff::SignedDuration;

use crate::{
    cloud::AzureLogin,
    duration::{Duration, Interval},
    fleet::{ObjectName, Role, Version},
    plan::StepType,
    roll::{Amount, Options, Pace, Strategy, SurgeMethod, Window, Windows, Wish},
};

/// Replace the machines under a live Kubernetes cluster, and watch it happen.
///
/// With no command, opens the cockpit on the current kube context. It changes nothing until a key
/// asks it to.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub roll: RollFlags,
    #[command(flatten)]
    pub kops: KopsOnly,
}

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad arguments or settings, 3 stopped with work left, 4 someone else drives.";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Open the cockpit on a simulated fleet; needs no cluster, account or network
    Demo {
        /// blocked-budget (the default), smooth, bad-image, azure, aks, plan, or a file
        #[arg(long, value_name = "NAME|FILE")]
        scenario: Option<String>,
        /// Decides names and timings
        #[arg(long, value_name = "N", default_value_t = 1)]
        seed: u64,
        /// How many times faster than life
        #[arg(long, value_name = "X", default_value_t = 10.0, value_parser = speed)]
        speed: f64,
        /// Roll headless, as `roll --yes` does
        #[arg(short, long)]
        yes: bool,
    },
    /// List groups and instances, each with its status and the reason
    Status,
    /// Check the cluster's health; exits 1 if anything fails
    Validate(ValidateFlags),
    /// Forecast a roll, node by node; exits 1 if anything blocks it
    Check,
    /// Preview a roll; with --yes, run or resume it headless
    Roll {
        /// The same as --name
        cluster: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Follow the roll that someone else drives
    Watch,
    /// Pause the roll, whoever drives it
    Pause,
    /// Lift a pause
    Resume,
    /// Preview the clean-up of an unfinished roll; with --yes, take control and do it
    Abort(Consent),
    /// Drain, then remove
    #[command(subcommand)]
    Delete(Doomed),
    /// Show, run or reset a plan of several steps
    #[command(subcommand)]
    Plan(PlanCommand),
}

#[derive(Debug, Subcommand)]
pub enum PlanCommand {
    /// List the steps, each with its state and what a run would do
    Show {
        #[command(flatten)]
        plan: PlanChoice,
    },
    /// Run or resume it in the cockpit; with --yes, headless
    Run {
        #[command(flatten)]
        plan: PlanChoice,
        /// Try the steps in Error again
        #[arg(long)]
        retry: bool,
        /// The plan's name, without which nothing is destroyed headless
        #[arg(long, value_name = "NAME")]
        confirm_destroy: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make the steps in Error pending again, or the one that is named
    Reset {
        #[command(flatten)]
        plan: PlanChoice,
        /// As `plan show` names it, or a type
        step: Option<String>,
        /// Every step, Ready ones too
        #[arg(long, conflicts_with = "step")]
        all: bool,
    },
}

#[derive(Debug, Args)]
pub struct PlanChoice {
    pub file: PathBuf,
    /// Only steps of these types
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    pub steps: Vec<StepType>,
}

#[derive(Debug, Subcommand)]
pub enum Doomed {
    /// One machine; its group replaces it
    Instance {
        #[arg(value_name = "ID|NODE")]
        instance: String,
        /// Launch the replacement first
        #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        surge: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// A whole group, and its launch template if nothing else uses it
    #[command(aliases = ["instancegroup", "instancegroups", "ig"])]
    Group {
        #[arg(value_name = "NAME")]
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
pub struct Consent {
    /// Do it; without this, nothing is changed
    #[arg(short, long, value_name = "BOOL", default_value_t = false, hide_default_value = true, hide_possible_values = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub yes: bool,
}

#[derive(Debug, Args)]
pub struct ValidateFlags {
    /// Keep trying for this long
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub wait: Duration,
    /// Clean passes needed in a row; above 1, needs --wait
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub count: u32,
    /// Time between passes
    #[arg(long, value_name = "TIME", default_value = "10s")]
    pub interval: Interval,
    /// Excuse up to this many unready or unjoined workers
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_unready_nodes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Where")]
pub struct Place {
    /// The cluster's name in the groups' tags [default: found from the Nodes]
    #[arg(
        long,
        global = true,
        value_name = "CLUSTER",
        env = "KOPS_CLUSTER_NAME",
        hide_env_values = true
    )]
    pub name: Option<String>,
    /// [default: found from the Nodes]
    #[arg(long, global = true, value_parser = ["aws", "azure"])]
    pub cloud: Option<String>,
    /// [default: found from the Nodes]
    #[arg(long, global = true)]
    pub region: Option<String>,
    /// AWS profile
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// Azure subscription [default: found from the Nodes]
    #[arg(long, global = true, value_name = "ID")]
    pub subscription: Option<String>,
    /// Of the scale sets, or of the AKS cluster [default: found from the Nodes]
    #[arg(long, global = true, value_name = "NAME")]
    pub resource_group: Option<String>,
    /// For a sovereign cloud [default: https://management.azure.com]
    #[arg(long, global = true, value_name = "URL")]
    pub arm_endpoint: Option<String>,
    /// [default: what the AZURE_* variables describe, else cli]
    #[arg(long, global = true, value_name = "KIND", value_enum)]
    pub azure_login: Option<AzureLogin>,
    /// [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Kube context [default: the current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// Reach the API server here instead
    #[arg(long, global = true, value_name = "URL")]
    pub api_server: Option<http::Uri>,
    /// Settings [default: ~/.config/rollcage/config.yaml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The output of `kops get -o yaml`, for its rollingUpdate settings
    #[arg(long, global = true, value_name = "FILE")]
    pub kops_spec: Option<PathBuf>,
    /// Where journals are kept [default: ~/.local/state/rollcage]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Where the lease and the journal's copy are kept [default: kube-system]
    #[arg(long, global = true, value_name = "NAMESPACE")]
    pub state_namespace: Option<String>,
    /// How often the cloud is read while a roll waits [default: 5s, or 15s on Azure]
    #[arg(long, global = true, value_name = "TIME")]
    pub poll_interval: Option<Interval>,
    /// Output format
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    pub output: Format,
    /// Send no write of any kind
    #[arg(long, global = true)]
    pub read_only: bool,
}

/// Switches take kOps's `--flag=false` spelling too.
macro_rules! roll_flags {
    (switches { $($(#[$switch_meta:meta])* $switch:ident,)* } values { $($values:tt)* }) => {
        #[derive(Debug, Args)]
        #[command(next_help_heading = "Rolling")]
        pub struct RollFlags {
            $($values)*
            $(
                $(#[$switch_meta])*
                #[arg(long, global = true, value_name = "BOOL", hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
                pub $switch: Option<bool>,
            )*
        }
    };
}

roll_flags! {
    switches {
        /// Replace machines that are up to date as well
        force,
        /// Ask before each machine
        #[arg(short = 'i')]
        interactive,
        /// Leave Kubernetes out of it: no drain, validation or lease
        cloudonly,
        /// Evict pods that have no controller
        evict_unmanaged,
        /// Take machines that are protected from scale-in
        include_protected,
        /// Roll groups that another controller manages, such as EKS or Cluster API
        allow_managed,
        /// =false terminates a machine whose drain failed, as a recorded override
        fail_on_drain_error,
        /// =false goes on when validation times out, as a recorded override
        fail_on_validate_error,
        /// Evict pods that have nowhere to go, or are the last Ready ones; budgets still hold
        allow_downtime,
        /// =false drains a machine even if the forecast calls it blocked; budgets still hold
        forecast,
        /// Each drain and termination needs a second identity's approval
        two_person,
        /// Get control from whoever has it
        take_over,
    }
    values {
        /// Only these groups
        #[arg(long, global = true, value_name = "NAMES", value_delimiter = ',', aliases = ["ig", "instance-groups"])]
        pub instance_group: Vec<String>,
        /// Only these roles: bastion, control-plane, apiserver, node
        #[arg(long, global = true, value_name = "ROLES", value_delimiter = ',', aliases = ["role", "roles", "instance-group-role"])]
        pub instance_group_roles: Vec<Role>,
        /// Extra machines per group, as 2 or 25% [default: 1]
        #[arg(long, global = true, value_name = "N|N%", allow_hyphen_values = true)]
        pub max_surge: Option<Amount>,
        /// Missing machines per group [default: 0, or 1 with no surge]
        #[arg(long, global = true, value_name = "N|N%", allow_hyphen_values = true)]
        pub max_unavailable: Option<Amount>,
        /// Worker groups rolled side by side [default: 1]
        #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        pub max_parallel_groups: Option<u32>,
        /// Raise the group's capacity, or detach the old machine as kOps does [default: capacity]
        #[arg(long, global = true, value_name = "METHOD", value_parser = ["capacity", "detach"])]
        pub surge_method: Option<String>,
        /// New machines, or on Azure the same ones reimaged in place [default: replace]
        #[arg(long, global = true, value_parser = ["replace", "reimage"])]
        pub strategy: Option<String>,
        /// Upgrade AKS pools to this version; without it, only their node image is upgraded
        #[arg(long, global = true, value_name = "VERSION")]
        pub kubernetes_version: Option<Version>,
        /// Clean validation passes needed in a row [default: 2]
        #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(..=MOST_PASSES))]
        pub validate_count: Option<u32>,
        /// Time between clean passes [default: 10s]
        #[arg(long, global = true, value_name = "TIME")]
        pub validate_interval: Option<Duration>,
        /// Hold when a launch or a validation takes longer; 0 never does [default: 15m]
        #[arg(long, global = true, value_name = "TIME")]
        pub validation_timeout: Option<Duration>,
        /// Hold when a drain takes longer; 0 never does [default: 15m]
        #[arg(long, global = true, value_name = "TIME")]
        pub drain_timeout: Option<Duration>,
        /// Pause between a drain and the termination [default: 5s]
        #[arg(long, global = true, value_name = "TIME")]
        pub post_drain_delay: Option<Duration>,
        /// Least time after terminating a bastion [default: 15s]
        #[arg(long, global = true, value_name = "TIME")]
        pub bastion_interval: Option<Duration>,
        /// Least time after terminating a control-plane machine [default: 15s]
        #[arg(long, global = true, value_name = "TIME", alias = "master-interval")]
        pub control_plane_interval: Option<Duration>,
        /// Least time after terminating any other machine [default: 15s]
        #[arg(long, global = true, value_name = "TIME")]
        pub node_interval: Option<Duration>,
        /// Keep each drained machine for this long before it goes [default: 0s]
        #[arg(long, global = true, value_name = "TIME")]
        pub soak: Option<Duration>,
        /// Start machines only within this, as "Mon-Fri 21:00-05:00 Europe/Berlin"; may be repeated
        #[arg(long, global = true, value_name = "WHEN")]
        pub window: Vec<Window>,
        /// How long one machine is taken to need, until that has been measured [default: 8m]
        #[arg(long, global = true, value_name = "TIME")]
        pub node_estimate: Option<Duration>,
        /// Hold when more blocked machines than this would be put off [default: 5]
        #[arg(long, global = true, value_name = "N")]
        pub max_deferred: Option<u32>,
        /// Remedy: give this single-replica Deployment a second pod for its move
        #[arg(long, global = true, value_name = "NAMESPACE/NAME")]
        pub scale_up: Vec<ObjectName>,
        /// Remedy: delete this one pod in place of evicting it
        #[arg(long, global = true, value_name = "NAMESPACE/NAME")]
        pub delete_pod: Vec<ObjectName>,
        /// Remedy: do not drain this machine, which the cloud must show as off
        #[arg(long, global = true, value_name = "ID|NODE")]
        pub skip_drain: Vec<String>,
        /// Remedy, for an unfinished roll on AWS: go back to what the group's healthy machines run
        #[arg(long, global = true, value_name = "GROUP")]
        pub roll_back: Vec<String>,
        /// The Node that rollcage itself runs on; it goes last
        #[arg(long, global = true, value_name = "NODE", env = "ROLLCAGE_OWN_NODE", hide_env_values = true)]
        pub own_node: Option<String>,
    }
}

pub const MOST_PASSES: i64 = 1000;

/// Accepted so that a kOps command line runs unchanged. rollcage has no use for them.
#[derive(Debug, Args)]
pub struct KopsOnly {
    #[arg(long, global = true, hide = true)]
    pub state: Option<String>,
    #[arg(long, global = true, hide = true)]
    admin: Option<String>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_kubeconfig: Option<bool>,
    #[arg(short = 'v', long = "v", global = true, hide = true)]
    verbosity: Option<u8>,
}

impl RollFlags {
    pub fn wishes(&self) -> Vec<Wish> {
        (self.scale_up.iter().cloned().map(Wish::ScaleUp))
            .chain(self.delete_pod.iter().cloned().map(Wish::DeletePod))
            .chain(self.skip_drain.iter().cloned().map(Wish::SkipDrain))
            .chain(self.roll_back.iter().map(|group| Wish::RollBack(group.as_str().into())))
            .collect()
    }

    pub fn options(&self) -> Options {
        let time = |flag: Option<Duration>| flag.map(SignedDuration::from);
        Options {
            forced: Pace {
                max_surge: self.max_surge,
                max_unavailable: self.max_unavailable,
                drain_and_terminate: None,
            },
            two_person: self.two_person == Some(true),
            surge_method: self.surge_method.as_deref().map(|word| {
                if word == "detach" { SurgeMethod::Detach } else { SurgeMethod::Capacity }
            }),
            strategy: self
                .strategy
                .as_deref()
                .map(|word| if word == "reimage" { Strategy::Reimage } else { Strategy::Replace }),
            max_parallel_groups: self.max_parallel_groups,
            validate_count: self.validate_count,
            validate_interval: time(self.validate_interval),
            validation_timeout: time(self.validation_timeout),
            drain_timeout: time(self.drain_timeout),
            post_drain_delay: time(self.post_drain_delay),
            bastion_interval: time(self.bastion_interval),
            control_plane_interval: time(self.control_plane_interval),
            node_interval: time(self.node_interval),
            evict_unmanaged: self.evict_unmanaged,
            soak: time(self.soak),
            node_estimate: time(self.node_estimate),
            max_deferred: self.max_deferred,
            forecast: self.forecast,
            allow_downtime: self.allow_downtime,
            windows: Some(Windows(self.window.clone())).filter(|windows| !windows.0.is_empty()),
            include_protected: self.include_protected,
            allow_managed: self.allow_managed,
            fail_on_drain_error: self.fail_on_drain_error,
            fail_on_validate_error: self.fail_on_validate_error,
            ..Options::default()
        }
    }
}

fn speed(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|speed| (0.1..=1000.0).contains(speed))
        .ok_or("use a number from 0.1 to 1000".to_owned())
}
