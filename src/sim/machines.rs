//! Simulated groups and machines, including the behaviour that makes real groups risky to change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{
    groups::aks,
    scenario::{GroupSpec, Image},
    scheduler::STARTUP_TAINT,
    state::{GROUP, NewMachine, SimEvent, SimGroup, State, Topic},
};
use crate::{
    fleet::{
        Balancer, ClusterUpdate, Delta, Drift, Fault, FaultKind, Group, GroupRef, Instance,
        InstanceId, Involved, LaunchFailure, Lifecycle, Node, NodeName, Origin, Process,
        Protection, Role, Rollback, Spec, Taint, TargetState, ZONE, span,
    },
    roll::{Change, GroupChange},
};

/// How long a group takes to notice that it is below its target size.
const REACTION: SignedDuration = SignedDuration::from_secs(2);
const SHUTDOWN: SignedDuration = SignedDuration::from_secs(10);
/// How long the Node of a terminated machine still shows Ready.
const NODE_LINGERS: SignedDuration = SignedDuration::from_secs(40);
/// How long a kubelet can be silent before the controller manager sets its Node to NotReady.
const KUBELET_GRACE: SignedDuration = SignedDuration::from_secs(50);

/// Returns the Node as the API server would report it. The simulation knows each Node's machine,
/// but rollcage can read it directly only from an AWS provider ID.
pub fn as_reported(node: &Node) -> Node {
    let is_named = |id: &&InstanceId| {
        let usual = node.provider_id.as_ref().filter(|usual| usual.starts_with("aws://"));
        usual.is_some_and(|usual| usual.ends_with(id.as_ref()))
    };
    Node { instance: node.instance.as_ref().filter(is_named).cloned(), ..node.clone() }
}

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
        let crowd = |zone: &String| group.members().filter(|each| each.zone == *zone).count();
        let (number, zone) = group
            .zones
            .iter()
            .enumerate()
            .min_by_key(|(_, zone)| crowd(zone))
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

    pub fn node_of(&self, id: &InstanceId) -> Option<&Node> {
        self.nodes.values().find(|node| node.instance.as_ref() == Some(id))
    }

    pub fn put_node(&mut self, node: Node) {
        *self.node_versions.entry(node.name.clone()).or_default() += 1;
        self.update(ClusterUpdate::Nodes(Delta::Put(as_reported(&node))));
        self.nodes.insert(node.name.clone(), node);
    }

    pub fn boot(&mut self, id: &InstanceId) {
        if let Some(machine) =
            self.machine_mut(id).filter(|machine| machine.lifecycle == Lifecycle::Pending)
        {
            machine.lifecycle = Lifecycle::InService;
        }
    }

    pub fn register(&mut self, id: &InstanceId) {
        let Some((group, machine)) =
            self.machine(id).filter(|(_, machine)| machine.lifecycle.is_living())
        else {
            return;
        };
        let (version, image) = group.booted[id];
        let role = match group.spec.role {
            _ if image == Image::NeverJoins => {
                return self.after(KUBELET_GRACE, SimEvent::KubeletMissed(id.clone()));
            }
            Role::Bastion => return,
            Role::ControlPlane => "control-plane",
            Role::ApiServer => "api-server",
            Role::Node | Role::Unknown => "node",
        };
        let name = match id.name().rsplit_once('_') {
            _ if id.node_uid().is_some() => id.name().to_owned(),
            Some((set, number)) => format!("{set}{number:0>6}"),
            None => format!(
                "ip-{}",
                machine.private_ip.as_deref().unwrap_or_default().replace('.', "-")
            ),
        };
        let is_current = version == group.spec.version || group.spec.is_pool();
        let name = NodeName::from(name);
        // After a reimage, the new kubelet removes the pods that the old one left in Terminating.
        let ended: Vec<_> =
            self.pods_on(&name).filter(|pod| pod.deleting).map(|pod| pod.uid.clone()).collect();
        let former = self.node_of(id).cloned().unwrap_or_default();
        self.put_node(Node {
            name,
            // A reimaged machine keeps its Node, with any cordon, taints and labels from the roll.
            markers: former.markers,
            annotations: former.annotations,
            cordoned_by: former.cordoned_by,
            created: former.created.or(Some(self.now)),
            boot: self.now.to_string(),
            allocatable: [("cpu".to_owned(), 4000), ("memory".to_owned(), 16_000 << 30)].into(),
            image: group.spec.is_pool().then(|| aks::node_image(version)),
            uid: id.node_uid().map_or(format!("node-{id}"), String::from).into(),
            provider_id: (group.provider_id)(
                machine.provider_id.clone().unwrap_or(format!("aws:///{}/{id}", machine.zone)),
            ),
            instance: Some(id.clone()),
            internal_ip: machine.private_ip.clone(),
            roles: vec![role.to_owned()],
            labels: [
                (ZONE.to_owned(), machine.zone.clone()),
                (GROUP.to_owned(), group.spec.name.clone()),
            ]
            .into(),
            taints: (role != "node")
                .then(|| format!("node-role.kubernetes.io/{role}"))
                .into_iter()
                .chain(group.startup_taint.map(|_| STARTUP_TAINT.to_owned()))
                .map(|key| Taint { key, ..Taint::default() })
                .collect(),
            version: format!("v1.34.{}", if is_current { 3 } else { 1 }),
            problem: Some("network plugin is not ready".to_owned()),
            ..Node::default()
        });
        ended.iter().for_each(|uid| self.remove_pod(uid));
    }

    pub fn make_ready(&mut self, id: &InstanceId) {
        let is_good = |group: &&mut SimGroup| {
            group.group.living(id).is_some_and(|machine| !machine.powered_off)
                && matches!(group.booted[id].1, Image::Good | Image::Outdated)
        };
        let Some(group) = self.groups.iter_mut().find(is_good) else { return };
        group.targets.insert(id.clone(), TargetState::Healthy);
        if let Some(lasts) = group.startup_taint {
            self.after(lasts, SimEvent::StartupTaintLifted(id.clone()));
        }
        if let Some(node) = self.node_of(id).cloned() {
            self.note_event(Involved::Node(node.name.clone()), "NodeReady: It is Ready");
            let stopped =
                self.pods_on(&node.name).filter(|pod| !pod.ready && pod.problem.is_none());
            for uid in stopped.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
                self.set_ready(&uid, None);
            }
            self.put_node(Node { problem: None, ..node });
        }
    }

    /// If the kubelet of a reimaged machine never comes back, sets its old Node to NotReady.
    pub fn miss_kubelet(&mut self, id: &InstanceId) {
        let never_joins =
            self.machine(id).is_some_and(|(group, _)| group.booted[id].1 == Image::NeverJoins);
        if let Some(node) = self.node_of(id).cloned().filter(|_| never_joins) {
            self.put_node(Node {
                problem: Some("the kubelet stopped".to_owned()),
                silent: true,
                ..node
            });
        }
    }

    pub fn lift_startup_taint(&mut self, id: &InstanceId) {
        let runs = self.machine(id).is_some_and(|(_, machine)| machine.lifecycle.is_living());
        if let Some(mut node) = self.node_of(id).cloned().filter(|_| runs) {
            node.taints.retain(|taint| taint.key != STARTUP_TAINT);
            self.put_node(node);
        }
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

    pub fn collect_node(&mut self, id: &InstanceId) {
        if let Some(name) = self.node_of(id).map(|node| node.name.clone()) {
            self.remove_node(&name);
        }
    }

    pub fn remove_node(&mut self, name: &NodeName) {
        if let Some(node) = self.nodes.remove(name) {
            self.update(ClusterUpdate::Nodes(Delta::Remove(as_reported(&node))));
        }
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
            if let Some(victim) = surplus.or(uneven).map(|each| each.id.clone()) {
                self.groups[index].scaled_in.push(victim.clone());
                self.shut_down(&victim);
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
            self.groups[index].launch_at = Some(self.now + REACTION * 30);
            return self.after(REACTION * 30, SimEvent::Tick);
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
