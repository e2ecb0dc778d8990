//! The flags that choose Nodes, and those of `kubectl drain`. The doc comments on the flags are the text
//! of `--help`.

use clap::{Args, ValueEnum, builder::BoolishValueParser, value_parser};
use jiff::SignedDuration;

use super::yes_flag::YesFlag;
use crate::{
    duration::{Age, Duration},
    fleet::LabelSelector,
    roll::{KubectlFlags, MachineFilter, Options},
};

#[derive(Debug, Args)]
pub struct FilterFlags {
    /// Include only these Nodes or machines, even if they are up to date
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    node: Vec<String>,
    /// Include only machines whose Node matches this label selector
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// Include only machines older than this, such as 30d, even if they are up to date
    #[arg(long, value_name = "AGE")]
    older_than: Option<Age>,
    /// Stop after this many machines, and exit with 0
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl FilterFlags {
    pub fn filter(&self) -> MachineFilter {
        MachineFilter {
            nodes: self.node.clone(),
            selector: self.selector.clone(),
            older_than: self.older_than.map(|age| age.0),
            limit: self.limit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

#[derive(Debug, Args)]
pub struct CordonFlags {
    /// The Node's name or its machine's ID, which may be shortened as on the screen
    #[arg(value_name = "NODE", required_unless_present = "selector", conflicts_with = "selector")]
    nodes: Vec<String>,
    /// Choose the Nodes with this label selector
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// With client or server, change nothing
    #[arg(long, value_enum, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
}

impl CordonFlags {
    pub fn filter(&self) -> MachineFilter {
        MachineFilter {
            nodes: self.nodes.clone(),
            selector: self.selector.clone(),
            ..MachineFilter::default()
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run.is_some_and(|kind| kind != DryRun::None)
    }
}

#[derive(Debug, Args)]
pub struct DrainFlags {
    #[command(flatten)]
    pub nodes: CordonFlags,
    #[command(flatten)]
    pub consent: YesFlag,
    /// With =false, refuse a Node that has DaemonSet pods; they are never evicted [default: true]
    #[arg(long, hide_short_help = true, value_name = "BOOL", hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    ignore_daemonsets: Option<bool>,
    /// With =false, refuse a Node that has pods with emptyDir data [default: true]
    #[arg(long, hide_short_help = true, alias = "delete-local-data", value_name = "BOOL", hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    delete_emptydir_data: Option<bool>,
    /// Delete pods instead of evicting them, which bypasses their PDBs; this is recorded as an override
    #[arg(long, hide_short_help = true, value_name = "BOOL", hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    disable_eviction: Option<bool>,
    /// Give each pod this long to stop, and not its own grace period; this is recorded as an override
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i32>,
    /// Evict only the pods that match this label selector; this is recorded as an override
    #[arg(long, hide_short_help = true, value_name = "SELECTOR")]
    pod_selector: Option<LabelSelector>,
    /// Do not wait for a pod that is still there this long after its grace period; this is recorded as
    /// an override
    #[arg(long, hide_short_help = true, value_name = "SECONDS", allow_negative_numbers = true)]
    skip_wait_for_delete_timeout: Option<i32>,
    /// Give up on a Node after this long; 0 means no limit [default: as --drain-timeout]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Duration>,
    /// rollcage always reads lists in pages.
    #[arg(long, hide = true)]
    chunk_size: Option<u64>,
}

impl DrainFlags {
    /// The options that these flags set. `force` is the global flag, which has kubectl's meaning here.
    pub fn options(&self, force: Option<bool>) -> Options {
        let kubectl = KubectlFlags {
            disable_eviction: self.disable_eviction == Some(true),
            // As in kubectl, a negative grace period, and a wait of zero or less, mean that the flag is not set.
            grace_seconds: self.grace_period.and_then(|seconds| seconds.try_into().ok()),
            pod_selector: self.pod_selector.clone(),
            skip_wait_after: self
                .skip_wait_for_delete_timeout
                .filter(|it| *it > 0)
                .map(|it| SignedDuration::from_secs(it.into())),
            refuses_daemon_sets: self.ignore_daemonsets == Some(false),
            refuses_local_data: self.delete_emptydir_data == Some(false),
        };

        let timeout = self.timeout.map(SignedDuration::from);
        Options {
            // Always set, so that a resumed drain keeps none of these flags unless it is typed again.
            kubectl: Some(kubectl),
            evict_unmanaged: force,
            drain_timeout: timeout,
            validation_timeout: timeout,
            ..Options::default()
        }
    }
}
