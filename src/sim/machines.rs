//! Simulated groups and machines, including the behaviour that makes real groups risky to change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{
    scenario::{GroupSpec, Image},
    state::{NewMachine, SimEvent, SimGroup, State, Topic},
};
use crate::{
    fleet::{
        BackendId, Balancer, Drift, Fault, FaultKind, Group, GroupRef, Instance, InstanceId,
        LaunchFailure, Lifecycle, Origin, Process, Protection, Rollback, Spec, TargetState, span,
    },
    roll::{Change, GroupChange},
};

/// How long a group takes to notice that it is below its target size.
const REACTION: SignedDuration = SignedDuration::from_secs(2);
/// How long a group waits after a failed launch.
const LAUNCH_RETRY: SignedDuration = SignedDuration::from_secs(60);
const SHUTDOWN: SignedDuration = SignedDuration::from_secs(10);
/// How long the Node of a terminated machine still shows Ready.
const NODE_LINGERS: SignedDuration = SignedDuration::from_secs(40);

impl SimGroup {
    pub fn read(&self) -> Group {
        let (mut group, wanted) = (self.group.clone(), self.spec.version);
        group.spec = Spec { id: wanted.to_string(), label: format!("template v{wanted}") };
        let image = |version: u32| format!("ami-0{:07x}", version.wrapping_mul(2_654_435_761) >> 4);
        for instance in &mut group.instances {
            instance.state = format!("{:?}", instance.lifecycle);
            if self.spec.image == Image::Missing {
                instance.drift = Drift::Unknown("its launch template is gone".to_owned());
            } else if let Some((version, _)) =
                self.booted.get(&instance.id).filter(|(version, _)| *version != wanted)
            {
                instance.drift =
                    Drift::Outdated(format!("template v{version}, group wants v{wanted}"));
                let rollback = match &self.group.template {
                    _ if self.spec.no_way_back => Rollback::Deleted,
                    Some(template) => Rollback::Possible(template.clone(), Some((*version).into())),
                    None => Rollback::OnlyByOwner,
                };
                instance.origin = Some(Origin { label: format!("template v{version}"), rollback });
                instance.differences = vec![
                    format!("image {} -> {}", image(*version), image(wanted)),
                    "user data changed".to_owned(),
                ];
            }
        }
        self.model.report(self, &mut group);
        group
    }

    pub fn finish_draining(&mut self, id: &InstanceId) {
        self.targets.retain(|each, state| each != id || *state != TargetState::Draining);
    }
}

impl State {
    /// The backends of the scenario's groups.
    pub fn backends(&self) -> Vec<BackendId> {
        let backend = |spec: &GroupSpec| {
            Some(
                spec.model()?
                    .new_group(&self.scenario, &GroupSpec { version: 2, ..spec.clone() })
                    .backend,
            )
        };
        let mut backends: BTreeSet<_> = self.scenario.groups.iter().filter_map(backend).collect();
        if backends.is_empty() {
            backends.extend(backend(&GroupSpec::default()));
        }
        backends.into_iter().collect()
    }

    pub fn check_login(&self) -> Result<(), Fault> {
        let Some((lapse, first)) = self.scenario.login_lapse.zip(self.first_cloud_write) else {
            return Ok(());
        };
        let (from, until) = (first + lapse.after, first + lapse.after + lapse.lasts);
        if !(from..until).contains(&self.now) {
            return Ok(());
        }
        let message = format!(
            "ExpiredToken: the security token has expired. In this demo, the login works again after {}. Retry then.",
            span(lapse.lasts)
        );
        Err(Fault::new(FaultKind::LoginExpired, message))
    }

    pub fn change_group(
        &mut self,
        which: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        self.check_login()?;
        self.first_cloud_write.get_or_insert(self.now);
        match self.groups.iter().position(|each| each.group.id == which.id) {
            Some(index) => self.groups[index].model.change(self, index, change),
            None if matches!(change, GroupChange::DeleteTemplate { .. }) => Ok(Change::Made),
            None => Err(Fault::new(FaultKind::NotFound, format!("{} was not found", which.id))),
        }
    }

    pub fn create_groups(&mut self) {
        for (index, mut spec) in self.scenario.groups.clone().into_iter().enumerate() {
            spec.version = spec.version.max(2);
            let Some(model) = spec.model() else { continue };
            let zones = (1..=self.scenario.zones)
                .filter(|zone| spec.zones.is_empty() || spec.zones.contains(zone));
            let group = Group {
                name: spec.name.as_str().into(),
                role: spec.role,
                min: spec.size,
                target: spec.size,
                max: spec.max.unwrap_or(spec.size),
                zones: zones.map(|zone| model.zone_name(&self.scenario.region, zone)).collect(),
                manager: spec.managed_by,
                balancers: spec
                    .balancer
                    .map(|_| Balancer::TargetGroup(format!("targetgroup/{}/1", spec.name)))
                    .into_iter()
                    .collect(),
                ..model.new_group(&self.scenario, &spec)
            };
            let (booted, targets) = (BTreeMap::new(), BTreeMap::new());
            self.groups.push(SimGroup {
                model,
                spec: spec.clone(),
                group,
                booted,
                targets,
                scaled_in: Vec::new(),
                model_applied: BTreeSet::new(),
                startup_taint: None,
                provider_id: Some,
                launch_at: None,
                removals: BTreeMap::new(),
                eks_update: None,
            });
            for number in 0..spec.size {
                let id = self.add_machine(
                    index,
                    spec.version - u32::from(number < spec.outdated),
                    Image::Good,
                    Lifecycle::Pending,
                    None,
                );
                self.boot(&id);
                self.register(&id);
                self.make_ready(&id);
                if let Some((machine, state)) =
                    self.machine_mut(&id).zip(spec.states.get(number as usize))
                {
                    machine.lifecycle = *state;
                }
            }
            for _ in 0..spec.warm {
                self.add_machine(index, spec.version - 1, Image::Good, Lifecycle::Warm, None);
            }
            model.finish_creating(&mut self.groups[index]);
        }
    }

    fn add_machine(
        &mut self,
        index: usize,
        version: u32,
        image: Image,
        lifecycle: Lifecycle,
        name: Option<&str>,
    ) -> InstanceId {
        let serial = self.serial();
        let random = self.rng.u64(..1 << 48);
        let NewMachine { id, machine_type, provider_id } =
            self.groups[index].model.new_machine(&self.groups[index], name, serial, random);
        let SimGroup { group, spec, booted, .. } = &mut self.groups[index];
        let machines_in = |zone: &String| group.members().filter(|each| each.zone == *zone).count();
        let (number, zone) = group
            .zones
            .iter()
            .enumerate()
            .min_by_key(|(_, zone)| machines_in(zone))
            .map(|(n, z)| (n, z.clone()))
            .unwrap_or_default();
        group.instances.push(Instance {
            lifecycle,
            // By default, a warm pool keeps its machines stopped.
            powered_off: lifecycle == Lifecycle::Warm,
            machine_type: Some(spec.machine_type.clone().unwrap_or(machine_type.to_owned())),
            private_ip: Some(format!(
                "10.{}.{}.{}",
                serial / 2500,
                number * 10 + serial as usize / 250 % 10,
                serial % 250 + 4
            )),
            zone,
            weight: 1,
            provider_id,
            drift: Drift::UpToDate,
            protection: Protection::Off,
            ..Instance::unknown(id.clone())
        });
        booted.insert(id.clone(), (version, image));
        id
    }

    pub fn machine(&self, id: &InstanceId) -> Option<(&SimGroup, &Instance)> {
        self.groups.iter().find_map(|group| Some((group, group.group.instance(id)?)))
    }

    pub fn machine_mut(&mut self, id: &InstanceId) -> Option<&mut Instance> {
        self.groups
            .iter_mut()
            .flat_map(|group| &mut group.group.instances)
            .find(|each| each.id == *id)
    }

    pub fn boot(&mut self, id: &InstanceId) {
        if let Some(machine) =
            self.machine_mut(id).filter(|machine| machine.lifecycle == Lifecycle::Pending)
        {
            machine.lifecycle = Lifecycle::InService;
        }
    }

    /// Reimages a machine. Its Node still shows Ready until the new kubelet reports.
    pub fn reimage(&mut self, index: usize, id: &InstanceId) {
        let SimGroup { spec, booted, .. } = &mut self.groups[index];
        booted.insert(id.clone(), (spec.version, spec.image));
        self.machine_mut(id).into_iter().for_each(|machine| machine.powered_off = false);
        self.begin_boot(id.clone());
    }

    pub fn shut_down(&mut self, id: &InstanceId) {
        self.note_machine("Terminating", id);
        for SimGroup { group, .. } in &mut self.groups {
            let is_member =
                group.instance(id).is_some_and(|each| each.lifecycle != Lifecycle::Terminating);
            if is_member && !group.capabilities.replaces_machines() {
                group.target = group.target.saturating_sub(1);
            }
        }
        if let Some(machine) = self.machine_mut(id) {
            machine.lifecycle = Lifecycle::Terminating;
            self.groups.iter_mut().for_each(|group| group.targets.retain(|each, _| each != id));
            self.after(SHUTDOWN, SimEvent::MachineGone(id.clone()));
            self.after(NODE_LINGERS, SimEvent::NodeCollected(id.clone()));
        }
    }

    pub fn forget_machine(&mut self, id: &InstanceId) {
        self.groups
            .iter_mut()
            .for_each(|group| group.group.instances.retain(|each| each.id != *id));
    }

    pub fn reconcile_groups(&mut self) {
        for index in 0..self.groups.len() {
            self.groups[index].model.reconcile(self, index);
            let SimGroup { group, launch_at, .. } = &mut self.groups[index];
            let runs = |process| !group.suspended.contains(&process);
            if group.shortfall() > 0 && runs(Process::Launch) {
                match *launch_at {
                    _ if !group.capabilities.has_target() => self.launch(index, None),
                    Some(due) if due <= self.now => self.launch(index, None),
                    Some(_) => {}
                    None => {
                        *launch_at = Some(self.now + REACTION);
                        self.after(REACTION, SimEvent::Tick);
                    }
                }
                continue;
            }
            *launch_at = None;
            let rebalances = group.capabilities.can_suspend(Process::ZoneRebalance)
                && group.shortfall() == 0
                && runs(Process::ZoneRebalance)
                && runs(Process::Launch);
            let capacity = group.capacity();
            let surplus = group
                .members()
                .filter(|each| {
                    each.protection != Protection::On && capacity >= group.target + each.weight
                })
                .last();
            let uneven = group
                .overfull_zone()
                .filter(|_| rebalances)
                .and_then(|zone| group.members().find(|each| each.zone == zone));
            if let Some(chosen) = surplus.or(uneven).map(|each| each.id.clone()) {
                self.groups[index].scaled_in.push(chosen.clone());
                self.shut_down(&chosen);
                self.after(SignedDuration::ZERO, SimEvent::Tick);
            }
        }
    }

    /// Launches machines until the group reaches its target size. Pass `name` only when exactly one
    /// machine is missing.
    pub fn launch(&mut self, index: usize, name: Option<&str>) {
        let GroupSpec { version, image, .. } = self.groups[index].spec;
        let is_full =
            |each: &SimGroup| each.spec.quota.is_some_and(|quota| each.group.capacity() >= quota);
        if matches!(image, Image::NeverLaunches | Image::Missing) || is_full(&self.groups[index]) {
            let message = match image {
                Image::Good => {
                    "You have requested more vCPU capacity than your current limit allows"
                }
                _ => "You are not authorized to use launch template: iam:PassRole is missing",
            };
            let message = message.to_owned();
            self.note(
                Topic::Group(self.groups[index].group.id.clone()),
                true,
                format!("Failed: {message}"),
            );
            let group = &mut self.groups[index].group;
            group.launch_failure = Some(LaunchFailure { at: self.now, message });
            if !group.capabilities.has_target() {
                // A group with no target size does not retry a failed launch.
                group.target = group.capacity();
                return;
            }
            self.groups[index].launch_at = Some(self.now + LAUNCH_RETRY);
            return self.after(LAUNCH_RETRY, SimEvent::Tick);
        }
        self.groups[index].launch_at = None;
        self.groups[index].group.launch_failure = None;
        while self.groups[index].group.shortfall() > 0 && !is_full(&self.groups[index]) {
            let warm = self.groups[index]
                .group
                .instances
                .iter_mut()
                .find(|each| each.lifecycle == Lifecycle::Warm);
            let id = match warm {
                Some(warm) => {
                    (warm.lifecycle, warm.powered_off) = (Lifecycle::Pending, false);
                    warm.id.clone()
                }
                None => self.add_machine(
                    index,
                    version - u32::from(image == Image::Outdated),
                    image,
                    Lifecycle::Pending,
                    name,
                ),
            };
            self.groups[index].targets.insert(id.clone(), TargetState::Unhealthy);
            self.begin_boot(id);
        }
    }

    pub fn begin_boot(&mut self, id: InstanceId) {
        self.note_machine("Launching", &id);
        let boot = self.roughly(self.scenario.boot);
        self.after(boot / 4, SimEvent::Booted(id.clone()));
        self.after(boot * 3 / 4, SimEvent::Registered(id.clone()));
        self.after(boot, SimEvent::NodeReady(id));
    }
}
