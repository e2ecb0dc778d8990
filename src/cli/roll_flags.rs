//! The flags that control a roll, and their conversion to `Options`. The doc comments on the flags
//! are the text of `--help`.

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use jiff::SignedDuration;
use serde::de::DeserializeOwned;

use crate::{
    duration::Duration,
    fleet::{ObjectName, Role, Version, printable},
    roll::{
        Amount, Handover, Options, RemedyFlag, RollingUpdate, Strategy, SurgeMethod, Window,
        Windows,
    },
    session::LONGEST_NOTE,
};

/// Defines `RollFlags`. Every switch also accepts `--flag=false`, as it does in kOps.
macro_rules! roll_flags {
    (switches { $($(#[$switch_meta:meta])* $switch:ident,)* } values { $($values:tt)* }) => {
        #[derive(Clone, Debug, Args)]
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
        /// Also replace machines that are already up to date; with `drain`, also evict pods that have
        /// no controller
        force,
        /// Ask for approval before replacing each machine
        #[arg(short = 'i')]
        interactive,
        /// Do not contact Kubernetes: terminate machines with no drain, validation or lease
        cloudonly,
        /// Also evict pods that have no controller, although nothing will recreate them
        evict_unmanaged,
        /// Evict a Job's pod at once, even if that fails the Job for good
        evict_jobs,
        /// In a NodePool, also evict pods that are annotated karpenter.sh/do-not-disrupt
        evict_do_not_disrupt,
        /// Give each NodePool a disruption budget of 0 nodes while it is rolled, so that Karpenter
        /// consolidates none of its Nodes
        zero_budget,
        /// Have EKS update its outdated managed node groups, which nothing can pause or undo; the
        /// cockpit asks unless this is given
        eks_update,
        /// Hand the machines back, from the second group of the hand-over to the first
        undo_handover,
        /// Start an extra pod of a Deployment before evicting its only Ready pod, or a pod that its
        /// PDB would block
        keep_serving,
        /// Also replace machines that are protected from scale-in, and a NodePool's Nodes that are
        /// annotated karpenter.sh/do-not-disrupt
        include_protected,
        /// Also roll groups that another controller manages, such as EKS or Cluster API
        allow_managed,
        /// With =false, terminate a machine even if its drain failed; this is recorded as an
        /// override
        fail_on_drain_error,
        /// With =false, continue even if validation times out; this is recorded as an override
        fail_on_validate_error,
        /// Evict a pod even if it fits on no other node or is its workload's last Ready pod; PDBs
        /// still apply
        allow_downtime,
        /// With =false, drain a machine even if the forecast says it is blocked; PDBs still apply
        forecast,
        /// Require a second person to approve, in `rollcage watch`, each drain, each termination,
        /// and each plan step that changes or deletes resources
        two_person,
        /// Take control from the rollcage process that is running a roll or plan step on this
        /// cluster, or that crashed while it did
        take_over,
    }
    values {
        /// Why the work is done, such as a ticket's number; it goes into the record
        #[arg(long, global = true, value_name = "TEXT", value_parser = note_text)]
        pub reason: Option<String>,
        /// Include only these groups
        #[arg(long, global = true, value_name = "NAMES", value_delimiter = ',', aliases = ["ig", "instance-groups"])]
        pub instance_group: Vec<String>,
        /// Include only groups with these roles: bastion, control-plane, apiserver, node
        #[arg(long, global = true, value_name = "ROLES", value_delimiter = ',', aliases = ["role", "roles", "instance-group-role"])]
        pub instance_group_roles: Vec<Role>,
        /// How many extra machines a group may have during the roll, such as 2 or 25% [default: 1]
        #[arg(long, global = true, value_name = "N|N%", allow_hyphen_values = true)]
        pub max_surge: Option<Amount>,
        /// How many of a group's machines may be unavailable at once [default: 0, or 1 with no
        /// surge]
        #[arg(long, global = true, value_name = "N|N%", allow_hyphen_values = true)]
        pub max_unavailable: Option<Amount>,
        /// How many worker groups to roll at the same time [default: 1]
        #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        pub max_parallel_groups: Option<u32>,
        /// How to get extra machines: raise the group's capacity, or detach the old machine as kOps
        /// does. Without this flag, a machine with a pod that is tied to its zone is detached
        /// [default: capacity]
        #[arg(long, global = true, value_name = "METHOD", value_parser = one_of::<SurgeMethod>(&["capacity", "detach"]))]
        pub surge_method: Option<SurgeMethod>,
        /// Replace machines with new ones, or (on Azure) reimage them in place [default: replace]
        #[arg(long, global = true, value_parser = one_of::<Strategy>(&["replace", "reimage"]))]
        pub strategy: Option<Strategy>,
        /// Replace the machines of one EKS managed node group with machines of another
        #[arg(long, global = true, value_name = "FROM:TO")]
        pub handover: Option<Handover>,
        /// Upgrade AKS pools and EKS node groups to this Kubernetes version; without this flag, only
        /// their image is upgraded
        #[arg(long, global = true, value_name = "VERSION")]
        pub kubernetes_version: Option<Version>,
        /// How many times in a row validation must pass [default: 2]
        #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(..=MOST_PASSES))]
        pub validate_count: Option<u32>,
        /// The time between successful validations [default: 10s]
        #[arg(long, global = true, value_name = "TIME")]
        pub validate_interval: Option<Duration>,
        /// Put the roll on hold if a launch or a validation takes longer than this; 0 means no
        /// limit [default: 15m]
        #[arg(long, global = true, value_name = "TIME")]
        pub validation_timeout: Option<Duration>,
        /// Put the roll on hold if a drain takes longer than this; 0 means no limit [default: 15m]
        #[arg(long, global = true, value_name = "TIME")]
        pub drain_timeout: Option<Duration>,
        /// The time to wait after draining a machine, before terminating it [default: 5s]
        #[arg(long, global = true, value_name = "TIME")]
        pub post_drain_delay: Option<Duration>,
        /// The minimum time to wait after terminating a bastion [default: 15s]
        #[arg(long, global = true, value_name = "TIME")]
        pub bastion_interval: Option<Duration>,
        /// The minimum time to wait after terminating a control-plane machine [default: 15s]
        #[arg(long, global = true, value_name = "TIME", alias = "master-interval")]
        pub control_plane_interval: Option<Duration>,
        /// The minimum time to wait after terminating any other machine [default: 15s]
        #[arg(long, global = true, value_name = "TIME")]
        pub node_interval: Option<Duration>,
        /// Keep each drained machine for this long before terminating it, so that you can still
        /// move pods back [default: 0s]
        #[arg(long, global = true, value_name = "TIME")]
        pub soak: Option<Duration>,
        /// Start replacing a machine only within this time window, such as "Mon-Fri 21:00-05:00
        /// Europe/Berlin"; may be repeated
        #[arg(long, global = true, value_name = "WHEN")]
        pub window: Vec<Window>,
        /// The estimated time to replace one machine, used until rollcage has measured it
        /// [default: 8m]
        #[arg(long, global = true, value_name = "TIME")]
        pub node_estimate: Option<Duration>,
        /// How many blocked machines may be postponed to the end of their group before the roll
        /// goes on hold [default: 5]
        #[arg(long, global = true, value_name = "N")]
        pub max_deferred: Option<u32>,
        /// Remedy: scale this single-replica Deployment to two pods while its pod is moved
        #[arg(long, global = true, value_name = "NAMESPACE/NAME")]
        pub scale_up: Vec<ObjectName>,
        /// Remedy: delete this pod instead of evicting it, which bypasses its PDB
        #[arg(long, global = true, value_name = "NAMESPACE/NAME")]
        pub delete_pod: Vec<ObjectName>,
        /// Remedy: do not drain this machine; allowed only if the cloud shows it as powered off, or
        /// it has no known Node
        #[arg(long, global = true, value_name = "ID|NODE")]
        pub skip_drain: Vec<String>,
        /// Remedy for an unfinished roll on AWS: set this group back to the version that its
        /// healthy machines run
        #[arg(long, global = true, value_name = "GROUP")]
        pub roll_back: Vec<String>,
        /// Remedy for an unfinished roll: run a label group's command on this Node again
        #[arg(long, global = true, value_name = "NODE")]
        pub run_again: Vec<String>,
        /// Remedy: let this NodePool's surge machines have any type that holds the old Node's pods
        #[arg(long, global = true, value_name = "GROUP")]
        pub any_type: Vec<String>,
        /// The Node that rollcage itself runs on, which is replaced last
        #[arg(long, global = true, value_name = "NODE", env = "ROLLCAGE_OWN_NODE", hide_env_values = true)]
        pub own_node: Option<String>,
    }
}

/// Returns a parser for a flag that accepts the same values as its key in the settings file.
pub fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    words: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().copied())
        .try_map(|word| serde_json::from_value(word.into()))
}

pub fn note_text(text: &str) -> Result<String, String> {
    let text = printable(text).trim().to_owned();
    match text.chars().count() {
        1..=LONGEST_NOTE => Ok(text),
        _ => Err(format!("write 1 to {LONGEST_NOTE} characters")),
    }
}

pub const MOST_PASSES: i64 = 1000;

impl RollFlags {
    /// Leaves out the flags that name something in one cluster, or that override a safety check, because
    /// the user gave them with that cluster in mind.
    pub fn for_any_cluster(&self) -> Self {
        Self {
            instance_group: Vec::new(),
            handover: None,
            undo_handover: None,
            kubernetes_version: None,
            own_node: None,
            take_over: None,
            force: None,
            scale_up: Vec::new(),
            delete_pod: Vec::new(),
            skip_drain: Vec::new(),
            roll_back: Vec::new(),
            run_again: Vec::new(),
            any_type: Vec::new(),
            evict_unmanaged: None,
            evict_jobs: None,
            evict_do_not_disrupt: None,
            include_protected: None,
            allow_managed: None,
            allow_downtime: None,
            fail_on_drain_error: None,
            fail_on_validate_error: None,
            forecast: None,
            ..self.clone()
        }
    }

    pub fn remedy_flags(&self) -> Vec<RemedyFlag> {
        (self.scale_up.iter().cloned().map(RemedyFlag::ScaleUp))
            .chain(self.delete_pod.iter().cloned().map(RemedyFlag::DeletePod))
            .chain(self.skip_drain.iter().cloned().map(RemedyFlag::SkipDrain))
            .chain(self.run_again.iter().cloned().map(RemedyFlag::RunAgain))
            .chain(self.any_type.iter().map(|group| RemedyFlag::AnyType(group.as_str().into())))
            .chain(self.roll_back.iter().map(|group| RemedyFlag::RollBack(group.as_str().into())))
            .collect()
    }

    pub fn options(&self) -> Options {
        let time = |flag: Option<Duration>| flag.map(SignedDuration::from);
        Options {
            forced: RollingUpdate {
                max_surge: self.max_surge,
                max_unavailable: self.max_unavailable,
                drain_and_terminate: None,
            },
            two_person: self.two_person == Some(true),
            surge_method: self.surge_method,
            strategy: self.strategy,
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
            evict_jobs: self.evict_jobs,
            evict_do_not_disrupt: self.evict_do_not_disrupt,
            zero_budget: self.zero_budget,
            eks_update: self.eks_update,
            undo_handover: self.undo_handover,
            handover: self.handover.clone(),
            keep_serving: self.keep_serving,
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
