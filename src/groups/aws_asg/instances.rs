//! Converts what Auto Scaling and EC2 report about a group's machines to `Instance`s.

use aws_sdk_autoscaling::types as asg;
use aws_sdk_ec2::types as ec2;

use super::{
    describe::Machines,
    drift::{Launched, Resolver, Wanted},
    templates::Source,
};
use crate::{
    cloud::aws::tags::DETACHED,
    fleet::{Drift, Group, Instance, Lifecycle, Protection},
};

/// Returns the group's members, followed by the machines that were detached from it.
pub async fn instances_of(
    group: &Group,
    members: &[asg::Instance],
    machines: &Machines,
    wanted: &Wanted,
    resolver: &Resolver<'_>,
) -> Vec<Instance> {
    let is_detached = |machine: &ec2::Instance| tag(machine, DETACHED) == Some(group.id.as_ref());
    let mut instances = Vec::new();
    for member in members {
        let Some(id) = member.instance_id() else { continue };
        let machine = machines.get(id);
        let state = member.lifecycle_state().map_or("", |state| state.as_str());
        let source = match Source::of(member.launch_configuration_name(), member.launch_template())
        {
            // The version is an alias such as `$Latest`. This tag holds the version number that the
            // alias meant when the machine was launched.
            Some(Source::Template { id, name, version }) if version.starts_with('$') => {
                let number =
                    machine.and_then(|machine| tag(machine, "aws:ec2launchtemplate:version"));
                Some(Source::Template { id, name, version: number.map_or(version, Into::into) })
            }
            other => other,
        };
        let machine_type = member
            .instance_type()
            .or(machine.and_then(|each| Some(each.instance_type()?.as_str())));
        let launched =
            Launched { source, image: machine.and_then(ec2::Instance::image_id), machine_type };
        let (drift, differences) = resolver.judge(wanted, &launched).await;
        instances.push(Instance {
            lifecycle: match machine {
                Some(machine) if is_terminating(machine) => Lifecycle::Terminating,
                // This state comes before a lifecycle hook's `Terminating:Wait`, while EC2 still runs
                // the machine.
                Some(_) if state == "Terminating" => Lifecycle::Leaving,
                _ => lifecycle(state, machine.is_some_and(is_detached)),
            },
            state: state.to_owned(),
            origin: match drift {
                Drift::Outdated(_) => resolver.origin(wanted, &launched).await,
                _ => None,
            },
            drift,
            differences,
            machine_type: machine_type.map(Into::into),
            private_ip: machine.and_then(|each| each.private_ip_address.clone()),
            zone: member.availability_zone().unwrap_or_default().to_owned(),
            weight: member.weighted_capacity().and_then(|weight| weight.parse().ok()).unwrap_or(1),
            protection: member.protected_from_scale_in().into(),
            host_name: machine.and_then(host_name),
            powered_off: machine.is_some_and(is_stopped),
            // A machine stays in this state until its load balancers have drained its connections.
            busy: state == "Detaching",
            ..Instance::unknown(id.into())
        });
    }
    let is_listed = |id: &str| members.iter().any(|member| member.instance_id() == Some(id));
    let detached = machines
        .iter()
        .filter(|(id, machine)| is_detached(machine) && !is_terminating(machine) && !is_listed(id));
    instances.extend(detached.map(|(id, machine)| {
        Instance {
            lifecycle: Lifecycle::Detached,
            state: "Detached".to_owned(),
            drift: Drift::Outdated("detached".to_owned()),
            machine_type: machine.instance_type().map(|each| each.as_str().to_owned()),
            private_ip: machine.private_ip_address.clone(),
            zone: machine
                .placement()
                .and_then(|place| place.availability_zone())
                .unwrap_or_default()
                .to_owned(),
            weight: wanted.weight_of(machine.instance_type().map(|each| each.as_str())),
            host_name: host_name(machine),
            powered_off: is_stopped(machine),
            // Only a group's members can be protected from scale-in.
            protection: Protection::Off,
            ..Instance::unknown(id.as_str().into())
        }
    }));
    instances
}

pub fn lifecycle(state: &str, tagged_detached: bool) -> Lifecycle {
    match state.split(':').collect::<Vec<_>>()[..] {
        ["Pending", ..] => Lifecycle::Pending,
        ["InService"] => Lifecycle::InService,
        ["Standby" | "EnteringStandby"] => Lifecycle::Standby,
        ["Terminating" | "Terminated"] | ["Warmed", "Terminating" | "Terminated", ..] => {
            Lifecycle::Terminating
        }
        ["Warmed", ..] => Lifecycle::Warm,
        ["Detaching" | "Detached"] if tagged_detached => Lifecycle::Detached,
        ["Terminating" | "Detaching" | "Detached", ..] => Lifecycle::Leaving,
        _ => Lifecycle::Other,
    }
}

pub fn tag<'a>(machine: &'a ec2::Instance, key: &str) -> Option<&'a str> {
    machine.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

fn host_name(machine: &ec2::Instance) -> Option<String> {
    machine.private_dns_name().filter(|name| !name.is_empty()).map(str::to_lowercase)
}

fn is_stopped(machine: &ec2::Instance) -> bool {
    machine.state().and_then(|state| state.name()) == Some(&ec2::InstanceStateName::Stopped)
}

/// Returns true if EC2 is terminating or has terminated the machine. If it was terminated directly
/// through EC2, its group shows that only a minute or two later.
pub fn is_terminating(machine: &ec2::Instance) -> bool {
    use ec2::InstanceStateName::{ShuttingDown, Terminated};
    matches!(machine.state().and_then(|state| state.name()), Some(ShuttingDown | Terminated))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lifecycle_states_are_read_and_new_ones_are_not_guessed() {
        use Lifecycle::*;
        let states = [
            ("Pending:Wait", Pending),
            ("EnteringStandby", Standby),
            ("Terminating", Terminating),
            ("Terminating:Wait", Leaving),
            ("Terminating:Retained", Leaving),
            ("Warmed:Pending:Wait", Warm),
            ("Warmed:Terminating:Wait", Terminating),
            ("Detaching", Leaving),
            ("ReplacingRootVolume", Other),
        ];
        for (state, expected) in states {
            assert_eq!(lifecycle(state, false), expected, "{state}");
        }
        assert_eq!(lifecycle("Detaching", true), Detached);
    }
}
