//! Chooses the fleet, the settings and the kinds of fault for one seed.

use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    fleet::{InstanceId, Manager, Node, NodeMarker, NodeName, Protection, Role},
    groups::{aws_asg, azure_vmss, eks, karpenter, label, on_demand},
    roll::Mode,
    sim::{
        Scenario,
        scenario::{GroupSpec, Image, Kind, WorkloadSpec},
        state::State,
        tests::{Harness, dimension::Dimension, invariants::KEPT_SERVING, network::Rates},
    },
};

const fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count)
}

/// The kinds of group in a seed's fleet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kinds {
    Aws,
    Azure,
    /// At least two groups with different backends, and usually one with no target size.
    Mixed,
    /// Label groups, sometimes beside an Auto Scaling group.
    Label,
    /// NodePools, sometimes beside an Auto Scaling group.
    Karpenter,
    /// An EKS node group that EKS updates, or that is handed over to a sibling.
    Eks,
}

impl Kinds {
    pub fn can_have(self, dimension: Dimension) -> bool {
        match dimension {
            Dimension::NodeRequest | Dimension::ScheduledPause => false,
            Dimension::CommandRunAgain => self == Self::Label,
            Dimension::EksUpdate | Dimension::Handover => self == Self::Eks,
            Dimension::PowerOff | Dimension::WarmPool | Dimension::CloudOnly
                if self == Self::Eks =>
            {
                false
            }
            Dimension::Disruption | Dimension::StaticPool | Dimension::ZeroBudget => {
                self == Self::Karpenter
            }
            Dimension::PowerOff
            | Dimension::WarmPool
            | Dimension::CloudOnly
            | Dimension::RespelledProviderId
            | Dimension::ForeignProviderId
            | Dimension::MissingProviderId
            | Dimension::UnmatchableNode
                if self == Self::Karpenter =>
            {
                false
            }
            Dimension::PowerOff
            | Dimension::WarmPool
            | Dimension::CloudOnly
            | Dimension::ScaleIn
            | Dimension::ScalingDuringOurCall
            | Dimension::MachineLost
            | Dimension::ControlPlaneMemberLost
            | Dimension::ProtectedMachine
            | Dimension::RespelledProviderId
            | Dimension::ForeignProviderId
            | Dimension::MissingProviderId
            | Dimension::UnmatchableNode
            | Dimension::TrailingRead
                if self == Self::Label =>
            {
                false
            }
            Dimension::Pool | Dimension::FlexibleSet => self == Self::Azure,
            Dimension::PowerOff => self != Self::Aws,
            Dimension::WarmPool => self != Self::Azure,
            Dimension::NoTargetSize | Dimension::BackendOutage => self == Self::Mixed,
            _ => true,
        }
    }
}

/// Chooses the less common features at random. Each is rare, so that most rolls still make good
/// progress.
pub struct Extras(pub Option<Rng>);

impl Extras {
    fn percent(&mut self, chance: u8) -> bool {
        self.0.as_mut().is_some_and(|rng| rng.u8(..100) < chance)
    }

    fn among<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.as_mut().map_or(0, |rng| rng.usize(..choices.len()))]
    }
}

/// The faults that a seed injects during its first `seconds`.
#[derive(Debug)]
pub struct Faults {
    pub seconds: u32,
    pub rates: Rates,
    /// If true, a partner's process runs the whole time and takes part in the roll.
    pub has_partner: bool,
    pub freezes: bool,
    pub silences: bool,
    /// If true, one backend at a time is sometimes unreachable for a while.
    pub outages: bool,
    /// Multiplies how often other people and controllers change the groups.
    pub outside_change_rate: u32,
    pub steers: bool,
    /// If true, people ask to drain or replace single Nodes.
    pub requests: bool,
    pub schedules_pauses: bool,
    /// How far each person's clock is ahead.
    pub skews: [SignedDuration; 2],
}

pub fn draw(kinds: Kinds, seed: u64, rng: &mut Rng, mut extras: Extras) -> (Harness, Faults) {
    let (mut scenario, mut options) = basics(kinds, seed, rng);
    let mut drawn = vary_groups(kinds, &mut scenario, &mut options, &mut extras);
    if kinds == Kinds::Mixed {
        drawn.extend(mix_kinds(&mut scenario, &mut options, rng));
    }
    if kinds == Kinds::Label {
        label_groups(&mut scenario, rng);
    }
    if kinds == Kinds::Karpenter {
        drawn.extend(node_pools(&mut scenario, &mut options, rng));
    }
    if kinds == Kinds::Eks {
        drawn.push(node_groups(&mut scenario, &mut options, rng));
    }
    let has_pool = drawn.contains(&Dimension::Pool) || drawn.contains(&Dimension::EksUpdate);
    let cloud_only = !has_pool
        && !matches!(kinds, Kinds::Label | Kinds::Karpenter | Kinds::Eks)
        && extras.percent(6);
    drawn.extend(cloud_only.then_some(Dimension::CloudOnly));
    drawn.extend(vary_settings(&mut options, cloud_only, &mut extras));

    // Use another generator, so that these choices change nothing else about a seed.
    let mut own = Extras(extras.0.as_ref().map(|_| Rng::with_seed(seed.rotate_left(32))));
    if !has_pool {
        drawn.extend(vary_workloads(&mut scenario, &mut options, &mut own));
    }
    let mut harness = Harness::seeded(scenario, options, seed);
    harness.driver_settings.mode =
        [Mode::Auto, Mode::Auto, Mode::Confirm, Mode::Step][rng.usize(..4)];
    harness.driver_settings.cloud_only = cloud_only;
    harness.scope.criteria.force = extras.percent(12);
    drawn.extend(harness.scope.criteria.force.then_some(Dimension::Force));
    harness.edit(|state| {
        if harness.scope.criteria.force && extras.percent(70) {
            make_all_current(state);
        }
        drawn.extend(vary_machines(state, cloud_only, &mut extras));
    });

    let two_person = harness.driver_settings.options.two_person;
    let mut rate = |chance, rates: &[f64]| f64::from(extras.percent(chance)) * extras.among(rates);
    let rates = Rates {
        fault: [0.0, 0.02, 0.06][rng.usize(..3)],
        slow: rate(30, &[0.01, 0.03]),
        late: rate(25, &[0.05, 0.2]),
        trailing: rate(20, &[0.3, 1.0]),
        freeze: 0.0,
    };
    let is_skewed = extras.percent(25);
    let mut skew = || seconds(i64::from(is_skewed) * extras.among(&[-45, -16, -4, 0, 7, 13, 45]));
    let skews = [skew(), skew()];
    let faults = Faults {
        seconds: rng.u32(10..70) + extras.among(&[0, 0, 0, 60]),
        rates,
        has_partner: two_person || (!cloud_only && extras.percent(25)),
        freezes: extras.percent(20),
        silences: extras.percent(20),
        outside_change_rate: extras.among(&[1, 1, 1, 5]),
        steers: extras.percent(10),
        requests: false,
        schedules_pauses: false,
        skews,
        outages: kinds == Kinds::Mixed && extras.percent(30),
    };
    let mut invariants = harness.invariants();
    invariants.log.dimensions.extend(drawn);
    invariants.seconded = two_person.then(Default::default);
    drop(invariants);
    (harness, faults)
}

fn basics(kinds: Kinds, seed: u64, rng: &mut Rng) -> (Scenario, Value) {
    let group = |name: &str, role, size: u32, rng: &mut Rng| GroupSpec {
        name: name.to_owned(),
        role,
        size,
        outdated: if rng.bool() { size } else { rng.u32(1..=size) },
        max: Some(size + rng.u32(0..2)),
        warm: u32::from(role == Role::Node && rng.u8(..10) == 0),
        balancer: (rng.u8(..6) == 0 && size > 1).then(|| seconds(2)),
        image: [Image::NeverLaunches, Image::NeverJoins, Image::NeverReady, Image::Outdated]
            .get(rng.usize(..40))
            .copied()
            .unwrap_or_default(),
        ..GroupSpec::default()
    };
    let mut groups = vec![group("a", Role::Node, rng.u32(1..=3), rng)];
    match rng.u8(..10) {
        0 => groups.push(group("m", Role::ControlPlane, [1, 3][rng.usize(..2)], rng)),
        1 => groups.push(group("x", Role::Bastion, 1, rng)),
        2 | 3 => groups.push(group("b", Role::Node, rng.u32(1..=2), rng)),
        _ => {}
    }
    let replicas = rng.u32(1..=3);
    let web = WorkloadSpec {
        name: "web".to_owned(),
        kind: [Kind::Deployment, Kind::StatefulSet][rng.usize(..2)],
        replicas,
        min_available: Some(replicas - u32::from(rng.u8(..30) > 0)),
        volume: rng.bool().then(|| seconds(1)),
        pinned: rng.u8(..30) == 0,
        ..WorkloadSpec::default()
    };
    let workloads = vec![
        web,
        WorkloadSpec { name: "agent".to_owned(), kind: Kind::DaemonSet, ..WorkloadSpec::default() },
    ];
    let mut scenario = Scenario {
        zones: rng.u8(1..=2),
        boot: seconds(4),
        pod_start: seconds(1),
        pod_stop: seconds(1),
        groups,
        workloads,
        ..Scenario::default()
    };
    let (surge, unavailable) =
        [("1", "0"), ("1", "0"), ("2", "0"), ("0", "1"), ("0", "2"), ("1", "1"), ("50%", "50%")]
            [rng.usize(..7)];
    let mut options = json!({
        "forced": {"maxSurge": surge, "maxUnavailable": unavailable},
        "surge_method": if rng.u8(..4) == 0 { "detach" } else { "capacity" },
        "max_parallel_groups": rng.u32(1..=2), "validate_count": rng.u32(0..=2), "validate_interval": "1s",
        "validation_timeout": "30s", "drain_timeout": "30s", "post_drain_delay": "1s", "evict_unmanaged": true,
        "node_interval": "1s", "control_plane_interval": "1s", "bastion_interval": "1s",
    });
    if kinds == Kinds::Azure {
        options["surge_method"] = "capacity".into();
        options["strategy"] = ["replace", "reimage"][rng.usize(..2)].into();
        scenario.boot = seconds(8);
        for group in &mut scenario.groups {
            (group.kind, group.warm, group.balancer) = (azure_vmss::UNIFORM, 0, None);
        }
    }
    options["forecast"] = (!seed.is_multiple_of(4)).into();
    (scenario, options)
}

fn vary_groups(
    kinds: Kinds,
    scenario: &mut Scenario,
    options: &mut Value,
    extras: &mut Extras,
) -> Vec<Dimension> {
    let (mut drawn, groups) = (Vec::new(), &mut scenario.groups);
    if extras.percent(8) {
        let (group, more) = (&mut groups[0], 6 - extras.among(&[0, 1, 2, 2]));
        (group.outdated, group.max) = (more - (group.size - group.outdated), Some(more));
        group.size = more;
        options["forced"]["maxUnavailable"] = extras.among(&["1", "2", "3"]).into();
        drawn.push(Dimension::LargeGroup);
    }
    if groups.len() == 1 && extras.percent(12) {
        let (size, kind) = (extras.among(&[2, 3, 3, 3, 3, 5]), groups[0].kind.clone());
        let (name, role) = ("m".to_owned(), Role::ControlPlane);
        groups.push(GroupSpec { name, role, kind, size, outdated: size, ..GroupSpec::default() });
    }
    if kinds == Kinds::Azure && extras.percent(12) {
        // Avoid stuck drains and bad images. AKS's timeouts for them are far longer than a seed
        // runs.
        (groups[0].managed_by, groups[0].image) = (Some(Manager::Aks), Image::Good);
        let web = &mut scenario.workloads[0];
        (web.pinned, web.min_available) = (false, Some(web.replicas - 1));
        groups.iter_mut().for_each(|group| group.image = Image::Good);
        drawn.push(Dimension::Pool);
    } else if options["strategy"] == "replace" && extras.percent(25) {
        groups.iter_mut().for_each(|group| group.kind = azure_vmss::FLEXIBLE);
        drawn.push(Dimension::FlexibleSet);
    }
    drawn.extend(groups.iter().any(|group| group.warm > 0).then_some(Dimension::WarmPool));
    drawn
}

fn mix_kinds(scenario: &mut Scenario, options: &mut Value, rng: &mut Rng) -> Option<Dimension> {
    let groups = &mut scenario.groups;
    if groups.len() == 1 {
        let size = rng.u32(1..=2);
        groups.push(GroupSpec {
            name: "b".to_owned(),
            size,
            outdated: size,
            ..GroupSpec::default()
        });
    }
    let mut kinds = [on_demand::KIND, aws_asg::KIND, azure_vmss::UNIFORM];
    let first_to_shuffle = usize::from(rng.u8(..3) > 0);
    rng.shuffle(&mut kinds[first_to_shuffle..]);
    for (group, kind) in groups.iter_mut().zip(kinds).filter(|(_, kind)| *kind != aws_asg::KIND) {
        (group.kind, group.warm, group.balancer) = (kind, 0, None);
    }
    options["surge_method"] = "capacity".into();
    scenario.boot = seconds(8);
    groups.iter().any(|group| group.kind == on_demand::KIND).then_some(Dimension::NoTargetSize)
}

fn label_groups(scenario: &mut Scenario, rng: &mut Rng) {
    for (index, group) in scenario.groups.iter_mut().enumerate() {
        if index == 0 || (group.role != Role::Bastion && rng.u8(..4) > 0) {
            (group.kind, group.warm, group.balancer) = (label::KIND, 0, None);
        }
    }
    // With no surge, the pods need another Node.
    let first = &mut scenario.groups[0];
    (first.size, first.outdated, first.max) = (first.size + 1, first.outdated + 1, None);
    scenario.boot = seconds(8);
}

fn node_pools(scenario: &mut Scenario, options: &mut Value, rng: &mut Rng) -> Vec<Dimension> {
    let mut drawn = Vec::new();
    for (index, group) in scenario.groups.iter_mut().enumerate() {
        if index == 0 || (group.role == Role::Node && rng.bool()) {
            let is_static = rng.u8(..4) == 0;
            let kind = if is_static { karpenter::STATIC } else { karpenter::DYNAMIC };
            (group.kind, group.warm, group.balancer) = (kind, 0, None);
            drawn.extend(is_static.then_some(Dimension::StaticPool));
        }
    }
    options["surge_method"] = "capacity".into();
    options["zero_budget"] = (rng.u8(..4) == 0).into();
    drawn.extend((options["zero_budget"] == true).then_some(Dimension::ZeroBudget));
    scenario.boot = seconds(8);
    drawn
}

fn node_groups(scenario: &mut Scenario, options: &mut Value, rng: &mut Rng) -> Dimension {
    scenario.groups.iter_mut().for_each(|group| group.warm = 0);
    let first = &mut scenario.groups[0];
    (first.kind, first.balancer) = (eks::KIND, None);
    options["surge_method"] = "capacity".into();
    if rng.u8(..3) == 0 {
        // EKS waits 15 minutes for a Node that never joins, and its group then stays broken.
        scenario.groups.iter_mut().for_each(|group| group.image = Image::Good);
        scenario.workloads[0].pinned = false;
        options["eks_update"] = true.into();
        return Dimension::EksUpdate;
    }
    let (size, image) = (rng.u32(0..=1), std::mem::take(&mut first.image));
    let sibling = GroupSpec {
        name: "g".to_owned(),
        kind: eks::KIND,
        size,
        max: Some(rng.u32(1..=4)),
        image,
        ..GroupSpec::default()
    };
    scenario.groups.push(sibling);
    options["handover"] = json!({"from": "a", "to": "g"});
    Dimension::Handover
}

fn vary_workloads(
    scenario: &mut Scenario,
    options: &mut Value,
    extras: &mut Extras,
) -> Option<Dimension> {
    if !extras.percent(15) {
        return None;
    }
    options["keep_serving"] = true.into();
    let (replicas, min_available) = extras.among(&[(1, None), (1, Some(1)), (2, Some(2))]);
    let start = Some(seconds(extras.among(&[1, 6])));
    scenario.workloads.push(WorkloadSpec {
        name: KEPT_SERVING.to_owned(),
        replicas,
        min_available,
        start,
        ..WorkloadSpec::default()
    });
    Some(Dimension::KeepServing)
}

fn vary_settings(options: &mut Value, cloud_only: bool, extras: &mut Extras) -> Vec<Dimension> {
    options["two_person"] = (!cloud_only && extras.percent(6)).into();
    options["include_protected"] = extras.percent(30).into();
    if extras.percent(4) {
        options["soak"] = "5s".into();
    }
    if !extras.percent(7) {
        return Vec::new();
    }
    // The simulation starts at 22:00.
    let first = extras.among(&["21:00-22:01 UTC", "21:00-22:01 UTC", "22:01-22:02 UTC"]);
    options["windows"] = json!([first, "22:03-06:00 UTC"]);
    options["node_estimate"] = extras.among(&["16s", "40s"]).into();
    vec![Dimension::Window]
}

/// Makes every machine look up to date. This happens when only the custom data has changed, which
/// is the case that `--force` is for.
fn make_all_current(state: &mut State) {
    for group in state.groups.iter_mut().filter(|group| {
        !group.spec.is_pool() && group.group.label_group.is_none() && group.group.eks.is_none()
    }) {
        group.booted.values_mut().for_each(|(version, _)| *version = group.spec.version);
    }
}

/// Adds variations that a scenario file cannot describe.
fn vary_machines(state: &mut State, cloud_only: bool, extras: &mut Extras) -> Vec<Dimension> {
    let mut drawn = Vec::new();
    // Without a role tag, only the group's Nodes show that it is the control plane.
    let plane = state.groups.iter_mut().find(|each| each.spec.role == Role::ControlPlane);
    if let Some(plane) = plane.filter(|_| !cloud_only && extras.percent(30)) {
        plane.group.role = Role::Node;
        drawn.push(Dimension::UntaggedControlPlane);
    }
    let is_handed_over = state.groups.iter().any(|group| group.spec.name == "g");
    let workers = &mut state.groups[0];
    if workers.spec.is_pool() || (workers.group.eks.is_some() && !is_handed_over) {
        return drawn;
    }
    let members: Vec<InstanceId> = workers.group.members().map(|each| each.id.clone()).collect();
    let one = extras.among(&Vec::from_iter(&members));
    // In a hand-over, it is the sibling that launches machines.
    let workers = if is_handed_over { state.group("g") } else { workers };
    if extras.percent(8) {
        workers.startup_taint = Some(seconds(extras.among(&[3, 3, 12, 86_400])));
        drawn.push(Dimension::StartupTaint);
    }
    if workers.group.label_group.is_some() {
        return drawn;
    }
    let is_node_pool = workers.group.node_pool.is_some();
    if extras.percent(7) {
        state.machine_mut(one).unwrap().protection = Protection::On;
        if is_node_pool {
            state.edit_node(one, |node| node.markers.extend([NodeMarker::DoNotDisrupt]));
        }
        drawn.push(Dimension::ProtectedMachine);
    }
    if !cloud_only && !is_node_pool && extras.percent(16) {
        drawn.push(vary_provider_ids(state, &members, one, extras));
    }
    drawn
}

fn vary_provider_ids(
    state: &mut State,
    members: &[InstanceId],
    one: &InstanceId,
    extras: &mut Extras,
) -> Dimension {
    type Spelling = fn(String) -> Option<String>;
    let respelled: Spelling = |usual| {
        Some(match usual.strip_prefix("aws:///") {
            Some(rest) => format!("aws:////{}", rest.split_once('/')?.1),
            None => usual.to_uppercase(),
        })
    };
    let foreign: Spelling =
        |usual| Some(format!("k3s://{:08x}", crc32fast::hash(usual.as_bytes())));
    let (dimension, spelling) = extras.among(&[
        (Dimension::RespelledProviderId, respelled),
        (Dimension::ForeignProviderId, foreign),
        (Dimension::MissingProviderId, |_| None),
        (Dimension::UnmatchableNode, foreign),
    ]);
    let is_unmatchable = dimension == Dimension::UnmatchableNode;
    let applies_to_all = !is_unmatchable && extras.percent(50);
    if applies_to_all {
        state.groups[0].provider_id = spelling;
    }
    for id in members.iter().filter(|id| applies_to_all || *id == one) {
        state.edit_node(id, |node| node.provider_id = node.provider_id.take().and_then(spelling));
    }
    if is_unmatchable {
        disguise_node(state, one);
    }
    dimension
}

/// Gives the machine's Node a name and an address that the cloud does not know.
fn disguise_node(state: &mut State, id: &InstanceId) {
    let node = state.node_of(id).unwrap().clone();
    let (old, new) = (node.name.clone(), NodeName::from("stranger"));
    state.remove_node(&old);
    state.put_node(Node { name: new.clone(), internal_ip: Some("192.0.2.1".to_owned()), ..node });
    for uid in state.pods_on(&old).map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
        state.edit_pod(&uid, |pod| pod.node = Some(new.clone()));
    }
    let attached = state.attachments.values_mut().map(|each| &mut each.node);
    for name in attached.chain(state.pins.values_mut()).filter(|name| **name == old) {
        *name = new.clone();
    }
}
