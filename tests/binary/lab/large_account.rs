//! A fake AWS account for thousands of machines, which moto cannot list. Every machine that it starts with is
//! outdated. Machines launch and terminate at once.

use std::collections::{BTreeMap, BTreeSet};

use super::CLUSTER;

pub const GROUP_SIZE: usize = 500;

type Call = BTreeMap<String, String>;

pub struct LargeAccount {
    groups: BTreeMap<String, Group>,
    /// Machines are numbered from 0, and those below this number are outdated.
    first_size: usize,
    next_number: usize,
}

struct Group {
    min: usize,
    max: usize,
    target: usize,
    machines: BTreeSet<usize>,
    suspended: BTreeSet<String>,
}

pub fn machine(number: usize) -> String {
    format!("i-0{number:016x}")
}

fn number_of(machine: &str) -> Option<usize> {
    usize::from_str_radix(machine.strip_prefix("i-0")?, 16).ok()
}

fn values<'a>(call: &'a Call, prefix: &'a str) -> impl Iterator<Item = &'a String> {
    call.iter().filter(move |(name, _)| name.starts_with(prefix)).map(|(_, value)| value)
}

impl LargeAccount {
    pub fn new(size: usize) -> Self {
        let group = |first: usize| {
            let machines: BTreeSet<_> = (first..size.min(first + GROUP_SIZE)).collect();
            let (size, suspended) = (machines.len(), BTreeSet::new());
            let group = Group { min: size, max: size, target: size, machines, suspended };
            (format!("nodes-{}", first / GROUP_SIZE), group)
        };
        let groups = (0..size).step_by(GROUP_SIZE).map(group).collect();
        Self { groups, first_size: size, next_number: size }
    }

    pub fn machines(&self) -> BTreeSet<usize> {
        self.groups.values().flat_map(|group| &group.machines).copied().collect()
    }

    /// How many of the outdated machines have been terminated.
    pub fn replaced(&self) -> usize {
        self.first_size - self.machines().range(..self.first_size).count()
    }

    fn version(&self, number: usize) -> u32 {
        if number < self.first_size { 1 } else { 2 }
    }

    pub fn answer(&mut self, action: &str, call: &Call) -> String {
        let body = match action {
            "DescribeAutoScalingGroups" => {
                let is_asked = |name| values(call, "AutoScalingGroupNames.").all(|it| it == name);
                let asked = self.groups.iter().filter(|(name, _)| is_asked(*name));
                let groups: String = asked.map(|(name, group)| self.group(name, group)).collect();
                format!(
                    "<{action}Result><AutoScalingGroups>{groups}</AutoScalingGroups></{action}Result>"
                )
            }
            "DescribeInstances" => {
                let mut numbers = self.machines();
                if call["Filter.1.Name"] != "instance-state-name" {
                    numbers = &numbers
                        & &values(call, "Filter.").filter_map(|it| number_of(it)).collect();
                }
                let instances: String = numbers.into_iter().map(|it| self.instance(it)).collect();
                format!(
                    "<reservationSet><item><instancesSet>{instances}</instancesSet></item></reservationSet>"
                )
            }
            "DescribeLaunchTemplateVersions" => {
                let version = |number: &String| {
                    format!(
                        "<item><launchTemplateId>lt-1</launchTemplateId><versionNumber>{number}</versionNumber><launchTemplateData><imageId>ami-{number}</imageId></launchTemplateData></item>"
                    )
                };
                let versions: String =
                    values(call, "LaunchTemplateVersion.").map(version).collect();
                format!("<launchTemplateVersionSet>{versions}</launchTemplateVersionSet>")
            }
            _ => {
                self.write(action, call);
                format!("<{action}Result></{action}Result>")
            }
        };
        format!("<{action}Response>{body}</{action}Response>")
    }

    fn write(&mut self, action: &str, call: &Call) {
        let terminated = call.get("InstanceId").and_then(|id| number_of(id));
        let Some((_, group)) = self.groups.iter_mut().find(|(name, group)| {
            call.get("AutoScalingGroupName") == Some(name)
                || terminated.is_some_and(|it| group.machines.contains(&it))
        }) else {
            return;
        };
        let size = |name: &str, now| call.get(name).map_or(now, |size| size.parse().unwrap());
        let processes = values(call, "ScalingProcesses.").cloned().collect();
        match action {
            "SetDesiredCapacity" | "UpdateAutoScalingGroup" => {
                group.min = size("MinSize", group.min);
                group.max = size("MaxSize", group.max);
                group.target = size("DesiredCapacity", group.target);
            }
            "TerminateInstanceInAutoScalingGroup" => {
                group.machines.remove(&terminated.unwrap());
                group.target -= usize::from(call["ShouldDecrementDesiredCapacity"] == "true");
            }
            "SuspendProcesses" => group.suspended = &group.suspended | &processes,
            "ResumeProcesses" => group.suspended = &group.suspended - &processes,
            _ => {}
        }
        while group.machines.len() < group.target {
            group.machines.insert(self.next_number);
            self.next_number += 1;
        }
    }

    fn group(&self, name: &str, group: &Group) -> String {
        let template = |version| {
            format!(
                "<LaunchTemplate><LaunchTemplateId>lt-1</LaunchTemplateId><Version>{version}</Version></LaunchTemplate>"
            )
        };
        let member = |number: &usize| {
            format!(
                "<member><InstanceId>{}</InstanceId><LifecycleState>InService</LifecycleState><AvailabilityZone>eu-west-1a</AvailabilityZone>\
                <InstanceType>m7i.4xlarge</InstanceType><HealthStatus>Healthy</HealthStatus>{}</member>",
                machine(*number),
                template(self.version(*number))
            )
        };
        let tags = [
            ("KubernetesCluster", CLUSTER),
            ("kops.k8s.io/instancegroup", name),
            ("k8s.io/role/node", "1"),
        ]
        .map(|(key, value)| format!("<member><Key>{key}</Key><Value>{value}</Value></member>"))
        .concat();
        let process = |name| format!("<member><ProcessName>{name}</ProcessName></member>");
        let Group { min, max, target, machines, suspended } = group;
        format!(
            "<member><AutoScalingGroupName>{name}</AutoScalingGroupName><MinSize>{min}</MinSize><MaxSize>{max}</MaxSize><DesiredCapacity>{target}</DesiredCapacity>\
             {}<AvailabilityZones><member>eu-west-1a</member></AvailabilityZones><Tags>{tags}</Tags>\
             <SuspendedProcesses>{}</SuspendedProcesses><Instances>{}</Instances></member>",
            template(2),
            suspended.iter().map(process).collect::<String>(),
            machines.iter().map(member).collect::<String>()
        )
    }

    fn instance(&self, number: usize) -> String {
        format!(
            "<item><instanceId>{}</instanceId><imageId>ami-{}</imageId><instanceState><name>running</name></instanceState>\
            <instanceType>m7i.4xlarge</instanceType><placement><availabilityZone>eu-west-1a</availabilityZone></placement></item>",
            machine(number),
            self.version(number)
        )
    }
}
