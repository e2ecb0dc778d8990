//! The command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use super::roll_flags::{RollFlags, one_of};
use crate::{
    cloud::{AzureLogin, Provider},
    cockpit::Palette,
    duration::{Duration, Interval},
    plan::StepType,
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
    pub place: LocationFlags,
    #[command(flatten)]
    pub roll: RollFlags,
    #[command(flatten)]
    pub screen: ScreenFlags,
    #[command(flatten)]
    pub kops: KopsOnly,
}

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad arguments or settings, 3 stopped with work left, 4 someone else drives.";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Open the cockpit on a simulated fleet; needs no cluster, account or network
    Demo(DemoFlags),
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
    Delete(DeleteTarget),
    /// Show, run or reset a plan of several steps
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Print a roll as a change record
    Report {
        /// A roll's ID, or a journal file [default: the latest roll]
        #[arg(value_name = "ROLL|FILE")]
        roll: Option<String>,
        /// [default: markdown, or json with -o json]
        #[arg(long, value_enum, ignore_case = true)]
        format: Option<ReportFormat>,
        /// List the rolls that are on record
        #[arg(long, conflicts_with_all = ["roll", "format"])]
        list: bool,
    },
    /// Play a roll's journal in the cockpit
    Replay {
        /// A roll's ID, or a journal file [default: the latest roll]
        #[arg(value_name = "ROLL|FILE")]
        roll: Option<String>,
        /// How many times faster than life
        #[arg(long, value_name = "X", default_value_t = 10.0, value_parser = speed)]
        speed: f64,
    },
    /// Save the shape of the fleet and its workloads, for `demo --scenario FILE`
    Snapshot {
        /// A new file [default: standard output]
        file: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write a page for every command into this folder
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
}

#[derive(Debug, Args)]
pub struct DemoFlags {
    /// One that --list names, or a file [default: blocked-budget]
    #[arg(long, value_name = "NAME|FILE")]
    pub scenario: Option<String>,
    /// List the built-in scenarios
    #[arg(long)]
    pub list: bool,
    /// Decides names and timings
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How many times faster than life
    #[arg(long, value_name = "X", default_value_t = 10.0, value_parser = speed)]
    pub speed: f64,
    /// Save the roll's journal in a new file, for `replay` and `report`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Roll headless, as `roll --yes` does
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    #[value(alias = "md")]
    Markdown,
    Json,
    Html,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Screen")]
pub struct ScreenFlags {
    /// Colours for this terminal's background
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        ignore_case = true,
        env = "ROLLCAGE_THEME",
        hide_env_values = true
    )]
    pub theme: Palette,
    /// Draw with ASCII only [default: on if the locale is not UTF-8]
    #[arg(long, global = true)]
    pub ascii: bool,
    /// Leave the mouse to the terminal
    #[arg(long, global = true)]
    pub no_mouse: bool,
    /// Do not ring when a person is needed
    #[arg(long, global = true)]
    pub no_bell: bool,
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
        /// Let Terraform or ARM replace or remove this resource's machines; may be repeated. With no name, any resource's
        #[arg(long, value_name = "RESOURCE", num_args = 0..=1, require_equals = true, default_missing_value = crate::plan::AllowedDisruptions::ALL)]
        allow_disruption: Vec<String>,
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
    /// Make a Command step Ready without running it, when you know that its work is done
    MarkDone {
        file: PathBuf,
        /// As `plan show` names it
        step: String,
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
pub enum DeleteTarget {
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
pub struct LocationFlags {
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
    #[arg(long, global = true, value_parser = one_of::<Provider>(&["aws", "azure"]))]
    pub cloud: Option<Provider>,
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

fn speed(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|speed| (0.1..=1000.0).contains(speed))
        .ok_or("use a number from 0.1 to 1000".to_owned())
}
