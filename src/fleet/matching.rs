//! Matching Nodes to the machines that they run on.
//!
//! Failing to find a machine's Node does not prove that it has none. So a match has three possible
//! results: found, never joined, or uncertain.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{Instance, InstanceId, Lifecycle, Node, NodeName};

#[derive(Clone, Debug, PartialEq)]
pub enum NodeMatch<'a> {
    Found(&'a Node),
    /// The machine is known to have no Node. This is the only result that lets the roll terminate a
    /// running machine without a drain.
    NeverJoined,
    Uncertain(Doubt),
}

/// Why a machine may be running pods that rollcage cannot see.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("Node {0} has its address or name, but may belong to another machine")]
    Disputed(NodeName),
    #[error("it has two Ready Nodes, {0} and {1}")]
    TwoNodes(NodeName, NodeName),
    #[error(
        "no known machine matches the provider ID, address or name of Node {0}, so that Node may belong to this machine"
    )]
    UnknownNode(NodeName),
    #[error("its Node {0} was deleted before it was drained, and its pods may still be running")]
    NodeDeleted(NodeName),
    #[error(
        "no machine of these groups has a Node in this cluster, so the kube context may belong to another cluster"
    )]
    OtherCluster,
}

/// What a provider ID says about a Node's machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum ProviderId {
    Ec2(InstanceId),
    /// The subscription, resource group and name. Azure reuses names, so this does not identify one
    /// machine for all time.
    Azure(String),
    /// The Node does not run on a machine of any group. A Fargate Node is an example.
    NoMachine,
    /// Any other form, in lower case. It identifies a machine only if a backend reports IDs with
    /// the same scheme, because distributions such as k3s write their own provider IDs.
    Other {
        scheme: String,
        path: String,
    },
    Missing,
}

impl ProviderId {
    fn parse(text: &str) -> Self {
        let text = text.trim().to_lowercase();
        let (scheme, path) = text.split_once(':').unwrap_or(("", &text));
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let after = |word| parts.windows(2).find(|pair| pair[0] == word).map(|pair| pair[1]);
        match (scheme, parts.last(), after("virtualmachines")) {
            ("aws", Some(last), _) if last.starts_with("i-") => Self::Ec2((*last).into()),
            ("aws", Some(last), _) if last.starts_with("fargate-") => Self::NoMachine,
            ("eks-hybrid", ..) => Self::NoMachine,
            ("azure", _, Some(member)) => {
                let name = match after("virtualmachinescalesets") {
                    Some(set) if member.parse::<u64>().is_ok() => format!("{set}_{member}"),
                    _ => member.to_owned(),
                };
                let [subscription, group] =
                    ["subscriptions", "resourcegroups"].map(|word| after(word).unwrap_or_default());
                Self::Azure(format!("{subscription}/{group}/{name}"))
            }
            _ => Self::Other { scheme: scheme.to_owned(), path: parts.join("/") },
        }
    }

    fn of(node: &Node) -> Self {
        match &node.provider_id {
            Some(text) => Self::parse(text),
            None if node.is_virtual_kubelet() => Self::NoMachine,
            None => Self::Missing,
        }
    }
}

impl Node {
    /// The EC2 instance that its provider ID names.
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only the AWS backends call this"))]
    pub fn ec2_id(&self) -> Option<InstanceId> {
        if let ProviderId::Ec2(id) = ProviderId::of(self) { Some(id) } else { None }
    }

    /// The cloud's name for the Node's machine, if its provider ID says.
    pub fn machine_name(&self) -> Option<String> {
        match ProviderId::of(self) {
            ProviderId::Ec2(id) => Some(id.to_string()),
            ProviderId::Azure(path) => path.rsplit('/').next().map(String::from),
            _ => None,
        }
    }

    /// The Node's address, its host name, and the last part of its provider ID.
    fn aliases(&self) -> impl Iterator<Item = String> {
        let tail =
            self.provider_id.as_deref().and_then(|id| id.trim_end_matches('/').rsplit('/').next());
        let names = [Some(self.name.as_ref()), tail].into_iter().flatten().map(short_name);
        names.chain(self.internal_ip.clone())
    }
}

/// Removes the domain from a host name. An IP address is not shortened.
fn short_name(name: &str) -> String {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split('.').next().filter(|_| !is_address).unwrap_or(name).to_lowercase()
}

impl Instance {
    /// Every address and name under which the machine's kubelet could have registered.
    fn aliases(&self) -> impl Iterator<Item = String> {
        let from_address =
            self.private_ip.as_ref().map(|ip| format!("ip-{}", ip.replace('.', "-")));
        let names = [Some(self.id.name()), self.host_name.as_deref()].into_iter().flatten();
        names.map(short_name).chain(from_address).chain(self.private_ip.clone())
    }

    /// True if a Node with this name could belong to this machine.
    pub fn could_be_called(&self, node: &NodeName) -> bool {
        let name = short_name(node.as_ref());
        self.aliases().any(|alias| alias == name)
    }
}

/// An index of a fleet's machines by provider ID, address and name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    machines: HashSet<InstanceId>,
    terminating: BTreeSet<InstanceId>,
    by_provider_id: HashMap<ProviderId, InstanceId>,
    /// The schemes of the `ProviderId::Other` keys in `by_provider_id`.
    schemes: BTreeSet<String>,
    aliases: HashMap<String, Vec<InstanceId>>,
}

impl Matcher {
    pub fn of<'a>(machines: impl IntoIterator<Item = &'a Instance>) -> Self {
        let mut matcher = Self::default();
        for machine in machines {
            matcher.machines.insert(machine.id.clone());
            if machine.lifecycle == Lifecycle::Terminating {
                matcher.terminating.insert(machine.id.clone());
            }
            if let Some(id) = machine.provider_id.as_deref().map(ProviderId::parse) {
                if let ProviderId::Other { scheme, .. } = &id {
                    matcher.schemes.insert(scheme.clone());
                }
                matcher.by_provider_id.insert(id, machine.id.clone());
            }
            for alias in machine.aliases() {
                matcher.aliases.entry(alias).or_default().push(machine.id.clone());
            }
        }
        matcher
    }

    fn by_alias(&self, node: &Node) -> BTreeSet<&InstanceId> {
        node.aliases().filter_map(|alias| self.aliases.get(&alias)).flatten().collect()
    }

    /// Returns the Node's machine. If the provider ID is in a known form, it alone decides.
    /// Otherwise the Node's address and names must together match exactly one machine.
    pub fn machine_of(&self, node: &Node) -> Option<InstanceId> {
        let id = ProviderId::of(node);
        match (self.by_provider_id.get(&id), id) {
            (Some(machine), _) => Some(machine.clone()),
            (None, ProviderId::Ec2(machine)) => Some(machine),
            (None, id) if self.understands(&id) => None,
            (None, _) => {
                let fitting = self.by_alias(node);
                fitting.first().filter(|_| fitting.len() == 1).map(|id| (*id).clone())
            }
        }
    }

    pub fn lists(&self, machine: &InstanceId) -> bool {
        self.machines.contains(machine)
    }

    /// True if the provider ID alone says whether the Node runs on one of the fleet's machines.
    fn understands(&self, id: &ProviderId) -> bool {
        match id {
            ProviderId::Other { scheme, .. } => self.schemes.contains(scheme),
            ProviderId::Missing => false,
            ProviderId::Ec2(_) | ProviderId::Azure(_) | ProviderId::NoMachine => true,
        }
    }

    /// Finds the Node of machine `id`. `nodes` must be all the Nodes of the cluster.
    pub fn node_among<'a>(
        &self,
        id: &InstanceId,
        mut nodes: impl Iterator<Item = &'a Node>,
    ) -> NodeMatch<'a> {
        if let Some(uid) = id.node_uid() {
            let deleted = || NodeMatch::Uncertain(Doubt::NodeDeleted(id.name().into()));
            return nodes
                .find(|node| node.uid.as_ref() == uid)
                .map_or_else(deleted, NodeMatch::Found);
        }
        let (mut own, mut disputed, mut unknown, mut is_our_cluster) =
            (Vec::new(), None, None, false);
        for node in nodes {
            match self.machine_of(node) {
                Some(machine) if machine == *id => own.push(node),
                Some(machine)
                    if self.terminating.contains(&machine) && self.by_alias(node).contains(id) =>
                {
                    disputed = Some(node.name.clone())
                }
                // Another backend has this machine too, under another ID.
                Some(_) if ProviderId::of(node) == ProviderId::Ec2(id.clone()) => {
                    disputed = Some(node.name.clone())
                }
                Some(machine) if self.machines.contains(&machine) => is_our_cluster = true,
                // A kubelet reuses a dead machine's Node of the same name, and the Node keeps the
                // old provider ID.
                _ if self.by_alias(node).contains(id) => disputed = Some(node.name.clone()),
                _ if !self.understands(&ProviderId::of(node)) => unknown = Some(node.name.clone()),
                _ => {}
            }
        }
        let doubt = (disputed.map(Doubt::Disputed))
            .or(unknown.map(Doubt::UnknownNode))
            .or((!is_our_cluster).then_some(Doubt::OtherCluster));
        NodeMatch::among_own(own)
            .unwrap_or(doubt.map_or(NodeMatch::NeverJoined, NodeMatch::Uncertain))
    }
}

impl<'a> NodeMatch<'a> {
    /// Chooses among the Nodes that match one machine. A machine that registered again under a new
    /// name has two Nodes, and normally only one of them is Ready.
    pub(super) fn among_own(mut own: Vec<&'a Node>) -> Option<Self> {
        own.sort_by_key(|node| (node.is_ready(), &node.name));
        match own[..] {
            [.., other, last] if other.is_ready() => {
                Some(Self::Uncertain(Doubt::TwoNodes(other.name.clone(), last.name.clone())))
            }
            _ => own.pop().map(Self::Found),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SET: &str = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/set";

    fn matcher() -> Matcher {
        let ec2 = |id: &str, ip: &str| Instance {
            id: id.into(),
            private_ip: Some(ip.into()),
            ..Instance::unknown("".into())
        };
        let vm = Instance {
            id: "set_7@1".into(),
            provider_id: Some(format!("{SET}/virtualMachines/7")),
            host_name: Some("set000007".into()),
            ..Instance::unknown("".into())
        };
        let instances = [ec2("i-1", "10.0.0.1"), ec2("i-2", "10.0.0.2"), vm];
        Matcher::of(&instances)
    }

    fn node(name: &str, provider_id: &str, ip: &str) -> Node {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Node {
            name: name.into(),
            provider_id: given(provider_id),
            internal_ip: given(ip),
            problem: None,
            ..Node::default()
        }
    }

    #[test]
    fn a_node_is_matched_however_its_provider_id_is_spelled() {
        let upper = format!("{SET}/virtualMachines/7/").to_uppercase();
        let cases = [
            (node("a", "aws:///eu-west-1a/i-1", ""), Some("i-1")),
            (node("a", "aws:////i-1", ""), Some("i-1")),
            (node("a", "aws://eu-west-1a/i-1", ""), Some("i-1")),
            (node("a", "AWS:///eu-west-1a/I-1/", ""), Some("i-1")),
            (node("a", "i-1", ""), Some("i-1")),
            (node("a", "k3s://a", "10.0.0.1"), Some("i-1")),
            (node("ip-10-0-0-1.ec2.internal", "", ""), Some("i-1")),
            (node("i-1.eu-west-1.compute.internal", "k3s://x", "100.64.0.9"), Some("i-1")),
            (node("a", &upper, ""), Some("set_7@1")),
            (node("SET000007", "k3s://x", ""), Some("set_7@1")),
            (node("ip-10-0-0-2", "k3s://x", "10.0.0.1"), None),
            (node("a", "aws:///eu-west-1a/a1b2/fargate-ip-10-0-0-9", ""), None),
            (node("a", "kind://docker/kind/i-9", ""), None),
        ];
        for (node, expected) in cases {
            assert_eq!(matcher().machine_of(&node), expected.map(Into::into), "{node:?}");
        }
    }

    #[test]
    fn a_node_that_names_a_terminating_machine_may_have_been_adopted() {
        let machine = |id: &str, lifecycle| Instance {
            id: id.into(),
            lifecycle,
            private_ip: Some("10.0.0.1".into()),
            ..Instance::unknown("".into())
        };
        let instances =
            [machine("i-0", Lifecycle::Terminating), machine("i-1", Lifecycle::InService)];
        let matcher = Matcher::of(&instances);
        let adopted = [node("ip-10-0-0-1", "aws:///z/i-0", "10.0.0.1")];
        let found = matcher.node_among(&"i-1".into(), adopted.iter());
        assert!(matches!(found, NodeMatch::Uncertain(Doubt::Disputed(_))));
    }

    #[test]
    fn a_machine_has_never_joined_only_if_every_node_belongs_to_another() {
        let neighbour = node("b", "aws:///z/i-2", "10.0.0.2");
        let doubt = |nodes: &[Node]| match matcher().node_among(&"i-1".into(), nodes.iter()) {
            NodeMatch::Uncertain(doubt) => Some(doubt),
            NodeMatch::NeverJoined => None,
            NodeMatch::Found(node) => panic!("{node:?}"),
        };
        let beside = |other: Node| doubt(&[neighbour.clone(), other]);
        assert_eq!(beside(node("c", "aws:///z/i-9", "10.0.0.9")), None);
        assert_eq!(beside(node("c", "aws:///z/x/fargate-ip-10-0-0-9", "")), None);
        assert_eq!(
            beside(node("c", "k3s://c", "100.64.0.9")),
            Some(Doubt::UnknownNode("c".into()))
        );
        assert_eq!(beside(node("c", "azure://c", "")), Some(Doubt::UnknownNode("c".into())));
        assert_eq!(
            beside(node("c", "aws:///z/i-9", "10.0.0.1")),
            Some(Doubt::Disputed("c".into()))
        );
        assert_eq!(doubt(&[]), Some(Doubt::OtherCluster));
        assert_eq!(doubt(&[node("c", "aws:///z/i-9", "")]), Some(Doubt::OtherCluster));
        let twice = [node("c", "aws:///z/i-1", ""), node("d", "", "10.0.0.1")];
        assert_eq!(doubt(&twice), Some(Doubt::TwoNodes("c".into(), "d".into())));
    }
}
