//! The flags that pace a roll, and the options that they become.

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use jiff::SignedDuration;
use serde::de::DeserializeOwned;

use crate::{
    duration::Duration,
    fleet::{ObjectName, Role, Version},
    roll::{Amount, Options, Pace, RemedyFlag, Strategy, SurgeMethod, Window, Windows},
};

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
        #[arg(long, global = true, value_name = "METHOD", value_parser = one_of::<SurgeMethod>(&["capacity", "detach"]))]
        pub surge_method: Option<SurgeMethod>,
        /// New machines, or on Azure the same ones reimaged in place [default: replace]
        #[arg(long, global = true, value_parser = one_of::<Strategy>(&["replace", "reimage"]))]
        pub strategy: Option<Strategy>,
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
        /// Remedy: do not drain this machine, which the cloud must show as off, or which has no known Node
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

/// A flag that takes the same words as its setting.
pub fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    words: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().copied())
        .try_map(|word| serde_json::from_value(word.into()))
}

pub const MOST_PASSES: i64 = 1000;

impl RollFlags {
    pub fn remedy_flags(&self) -> Vec<RemedyFlag> {
        (self.scale_up.iter().cloned().map(RemedyFlag::ScaleUp))
            .chain(self.delete_pod.iter().cloned().map(RemedyFlag::DeletePod))
            .chain(self.skip_drain.iter().cloned().map(RemedyFlag::SkipDrain))
            .chain(self.roll_back.iter().map(|group| RemedyFlag::RollBack(group.as_str().into())))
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
