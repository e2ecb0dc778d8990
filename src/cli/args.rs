//! The commands and their flags, except those in `roll_flags`. Most doc comments here are the text
//! of `--help`.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use super::{
    node_flags::{CordonFlags, DrainFlags, FilterFlags},
    roll_flags::{RollFlags, one_of},
    yes_flag::YesFlag,
};
use crate::{
    cloud::{AzureLogin, Provider},
    cockpit::Palette,
    duration::{Duration, Interval},
    plan::StepType,
};

/// Replace the machines under a live Kubernetes cluster, and watch it happen.
///
/// With no command, rollcage opens the cockpit, its full-screen interface, on the current kube
/// context. It changes nothing until you start a roll.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100)]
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

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Open the cockpit on a simulated cluster
    ///
    /// It needs no real cluster, account or network.
    Demo(DemoFlags),
    /// Show the drift and health of each machine, and the roll
    Status(StatusFlags),
    /// Check the cluster's health; exits 1 if any check fails
    Validate(ValidateFlags),
    /// Predict what a roll will run into; exits 1 on a blocker
    Check(FilterFlags),
    /// Preview a roll; with --yes, run or resume it headless
    Roll {
        /// The cluster's name; the same as --name
        cluster: Option<String>,
        #[command(flatten)]
        filter: FilterFlags,
        /// Resume only the unfinished roll with this ID, and never start a new one
        #[arg(long, value_name = "ROLL", conflicts_with = "FilterFlags")]
        resume: Option<String>,
        #[command(flatten)]
        consent: YesFlag,
    },
    /// Preview a drain of Nodes; with --yes, drain them
    ///
    /// It cordons and drains them, waits for the moved workloads, and leaves the Nodes cordoned. It works on
    /// any cluster, and needs only a kubeconfig. The flags of `kubectl drain` are accepted.
    Drain(DrainFlags),
    /// Mark Nodes as unschedulable, at once
    Cordon(CordonFlags),
    /// Mark Nodes as schedulable, at once
    Uncordon(CordonFlags),
    /// Preview the replacement of a Node; with --yes, replace it
    ///
    /// It cordons the Node, launches its replacement, then drains and terminates it.
    /// If a roll is unfinished, the Node joins it as the next machine. In a label group, the group's
    /// command runs on it.
    Replace {
        /// The Node's name or its machine's ID, which may be shortened as on the screen
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
        #[command(flatten)]
        consent: YesFlag,
    },
    /// Watch the roll or plan step that someone else is running
    Watch,
    /// Pause the running roll or plan step, whoever runs it
    Pause,
    /// Continue a paused roll or plan step
    Resume,
    /// Add a note to the record of the latest roll
    Note {
        /// The note, of up to 500 characters
        #[arg(required = true, value_name = "TEXT")]
        words: Vec<String>,
    },
    /// Preview an abort; with --yes, take control and abort
    Abort(YesFlag),
    /// Drain and then delete one machine or a whole group
    #[command(subcommand)]
    Delete(DeleteTarget),
    /// Show, run or reset a plan: a file of maintenance steps
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Print what a roll did, as a change record
    Report {
        /// A roll's ID, or a journal file [default: the latest roll]
        #[arg(value_name = "ROLL|FILE")]
        roll: Option<String>,
        /// The format of the report [default: markdown, or json with -o json]
        #[arg(long, value_enum, ignore_case = true)]
        format: Option<ReportFormat>,
        /// List the recorded rolls
        #[arg(long, conflicts_with_all = ["roll", "format"])]
        list: bool,
    },
    /// Replay a recorded roll in the cockpit
    Replay {
        /// A roll's ID, or a journal file [default: the latest roll]
        #[arg(value_name = "ROLL|FILE")]
        roll: Option<String>,
        /// How many times faster than real time to run
        #[arg(long, value_name = "X", default_value_t = 10.0, value_parser = speed)]
        speed: f64,
    },
    /// Save the cluster as a scenario for `demo --scenario FILE`
    Snapshot {
        /// The file to write, which must not exist yet [default: standard output]
        file: Option<PathBuf>,
    },
    /// Post a test message to the webhook
    TestWebhook,
    /// Print the JSON Schema of a kind of file, for an editor
    Schema {
        #[arg(value_enum, ignore_case = true)]
        file: FileKind,
    },
    /// Print the completion script for a shell
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write a man page for every command into this directory
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
}

impl Command {
    /// False for the commands that must not wait for the cloud to learn the cluster's name, and for those that
    /// find the settings of each cluster by themselves.
    pub fn needs_own_settings(&self) -> bool {
        match self {
            Self::Status(flags) => !flags.is_for_several(),
            Self::Validate(_)
            | Self::Check(_)
            | Self::Roll { .. }
            | Self::Drain(_)
            | Self::Replace { .. }
            | Self::Watch
            | Self::Abort(_)
            | Self::Delete(_)
            | Self::Snapshot { .. }
            | Self::TestWebhook => true,
            Self::Demo(_)
            | Self::Cordon(_)
            | Self::Uncordon(_)
            | Self::Pause
            | Self::Resume
            | Self::Note { .. }
            | Self::Plan(_)
            | Self::Report { .. }
            | Self::Replay { .. }
            | Self::Schema { .. }
            | Self::Completions { .. }
            | Self::Man { .. } => false,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum FileKind {
    Settings,
    Plan,
    Scenario,
}

#[derive(Debug, Args)]
pub struct StatusFlags {
    /// Exit with 3 if a machine or a group needs an update
    #[arg(long)]
    pub exit_code: bool,
    /// Print one line for each context of the kubeconfig
    #[arg(long, group = "several", conflicts_with_all = ["context", "instance_group"])]
    pub all_contexts: bool,
    /// Print one line for each of these contexts
    #[arg(long, value_name = "NAMES", value_delimiter = ',', group = "several", conflicts_with_all = ["context", "instance_group"])]
    pub contexts: Vec<String>,
    /// With several contexts, give up on one after this long [default: 30s]
    #[arg(long, value_name = "TIME", requires = "several")]
    pub timeout: Option<Interval>,
}

impl StatusFlags {
    pub fn is_for_several(&self) -> bool {
        self.all_contexts || !self.contexts.is_empty()
    }
}

#[derive(Debug, Args)]
pub struct DemoFlags {
    /// A built-in scenario (see --list) or a scenario file [default: blocked-budget]
    #[arg(long, value_name = "NAME|FILE")]
    pub scenario: Option<String>,
    /// List the built-in scenarios
    #[arg(long)]
    pub list: bool,
    /// The random seed for the simulation's names and timings
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How many times faster than real time to run
    #[arg(long, value_name = "X", default_value_t = 10.0, value_parser = speed)]
    pub speed: f64,
    /// Save the roll's journal in a new file, for `replay` and `report`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Run without the cockpit, as `roll --yes` does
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
    /// Choose colours that suit the terminal's background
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
    /// Do not capture the mouse, so that the terminal can select text
    #[arg(long, global = true)]
    pub no_mouse: bool,
    /// Do not ring the terminal bell when rollcage needs your attention
    #[arg(long, global = true)]
    pub no_bell: bool,
}

#[derive(Debug, Subcommand)]
pub enum PlanCommand {
    /// List the steps, with the state of each and what `plan run` would do with it
    Show {
        #[command(flatten)]
        plan: PlanChoice,
    },
    /// Run or resume the plan in the cockpit; with --yes, without the cockpit
    Run {
        #[command(flatten)]
        plan: PlanChoice,
        /// Run the steps that are in state Error again
        #[arg(long)]
        retry: bool,
        /// Confirm a Destroy step by giving the plan's name; required to destroy with --yes
        #[arg(long, value_name = "NAME")]
        confirm_destroy: Option<String>,
        /// Let Terraform or ARM replace or remove this resource's machines without a drain; may be
        /// repeated. With no value, this applies to every resource
        #[arg(long, value_name = "RESOURCE", num_args = 0..=1, require_equals = true, default_missing_value = crate::plan::AllowedDisruptions::ALL)]
        allow_disruption: Vec<String>,
        #[command(flatten)]
        consent: YesFlag,
    },
    /// Reset the steps that are in state Error, or the named step, so that they run again
    Reset {
        #[command(flatten)]
        plan: PlanChoice,
        /// A step's name as `plan show` prints it, or a step type
        step: Option<String>,
        /// Reset every step, including those that are Ready
        #[arg(long, conflicts_with = "step")]
        all: bool,
    },
    /// Mark a Command step as Ready without running it, when you know that its work is done
    MarkDone {
        /// The plan file
        file: PathBuf,
        /// The step's name as `plan show` prints it
        step: String,
    },
}

#[derive(Debug, Args)]
pub struct PlanChoice {
    /// The plan file
    pub file: PathBuf,
    /// Include only steps of these types
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    pub steps: Vec<StepType>,
}

#[derive(Debug, Subcommand)]
pub enum DeleteTarget {
    /// Drain and terminate one machine; its group replaces it
    Instance {
        /// The machine's instance ID, or the name of its Node
        #[arg(value_name = "ID|NODE")]
        instance: String,
        /// Launch the replacement before draining the machine
        #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        surge: bool,
        #[command(flatten)]
        consent: YesFlag,
    },
    /// Drain and delete a whole group, and delete its launch template if nothing else uses it
    #[command(aliases = ["instancegroup", "instancegroups", "ig"])]
    Group {
        /// The group's name
        #[arg(value_name = "NAME")]
        group: String,
        #[command(flatten)]
        consent: YesFlag,
    },
}

#[derive(Debug, Args)]
pub struct ValidateFlags {
    /// Keep checking for this long until the cluster is healthy
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub wait: Duration,
    /// How many checks in a row must pass; a value above 1 needs --wait
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub count: u32,
    /// The time between checks
    #[arg(long, value_name = "TIME", default_value = "10s")]
    pub interval: Interval,
    /// Pass even if up to this many worker nodes are not Ready or have not joined
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_unready_nodes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Where")]
pub struct LocationFlags {
    /// The cluster's name, as it appears in the groups' tags [default: found from the Nodes]
    #[arg(
        long,
        global = true,
        value_name = "CLUSTER",
        env = "KOPS_CLUSTER_NAME",
        hide_env_values = true
    )]
    pub name: Option<String>,
    /// The cloud provider; with none, no cloud is asked [default: found from the Nodes]
    #[arg(long, global = true, value_parser = one_of::<Provider>(&["aws", "azure", "none"]))]
    pub cloud: Option<Provider>,
    /// The cloud region [default: found from the Nodes]
    #[arg(long, global = true)]
    pub region: Option<String>,
    /// The AWS profile to use
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// The Azure subscription [default: found from the Nodes]
    #[arg(long, global = true, value_name = "ID")]
    pub subscription: Option<String>,
    /// The Azure resource group of the scale sets or the AKS cluster [default: found from the
    /// Nodes]
    #[arg(long, global = true, value_name = "NAME")]
    pub resource_group: Option<String>,
    /// The Azure Resource Manager URL, for a sovereign cloud
    /// [default: https://management.azure.com]
    #[arg(long, global = true, value_name = "URL")]
    pub arm_endpoint: Option<String>,
    /// How to log in to Azure [default: chosen from the AZURE_* variables, or else cli]
    #[arg(long, global = true, value_name = "KIND", value_enum)]
    pub azure_login: Option<AzureLogin>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kube context [default: the current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// Use this API server URL instead of the one in the kubeconfig
    #[arg(long, global = true, value_name = "URL")]
    pub api_server: Option<http::Uri>,
    /// The settings file [default: ~/.config/rollcage/config.yaml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Read the rollingUpdate settings from this file, the output of `kops get all -o yaml`
    #[arg(long, global = true, value_name = "FILE")]
    pub kops_spec: Option<PathBuf>,
    /// The local directory for journals, the records of rolls and plans
    /// [default: ~/.local/state/rollcage]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The namespace for rollcage's Lease and the cluster's copy of the journal
    /// [default: kube-system]
    #[arg(long, global = true, value_name = "NAMESPACE")]
    pub state_namespace: Option<String>,
    /// How often to poll the cloud while a roll waits [default: 5s, or 15s on Azure]
    #[arg(long, global = true, value_name = "TIME")]
    pub poll_interval: Option<Interval>,
    /// The output format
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
    /// Never change anything in the cloud or the cluster
    #[arg(long, global = true)]
    pub read_only: bool,
}

impl LocationFlags {
    /// Leaves out the flags that can describe only one cluster.
    pub fn for_any_cluster(&self) -> Self {
        Self {
            name: None,
            cloud: self.cloud.filter(|cloud| *cloud == Provider::None),
            region: None,
            subscription: None,
            resource_group: None,
            api_server: None,
            kops_spec: None,
            ..self.clone()
        }
    }
}

/// Flags that are accepted and ignored, so that a kOps command line runs unchanged.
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
