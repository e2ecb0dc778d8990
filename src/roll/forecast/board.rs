//! The scheduler's hard rules, played out on a copy of the cluster that can be changed.

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::{BTreeMap, HashMap, HashSet},
};

use crate::fleet::{
    ClusterView, Mark, Node, NodeName, Pod, PodTerm, PodUid, Resources, Spread, Taint,
};

/// As the scheduler does in a large cluster, a search ends once enough Nodes have fitted.
const LARGE: usize = 100;
const ENOUGH_FITS: usize = 4;

pub struct Board<'a> {
    cluster: &'a ClusterView,
    spots: Vec<Spot<'a>>,
    by_name: HashMap<&'a NodeName, usize>,
    /// Where pods are that are no longer where the cluster has them.
    moved: HashMap<&'a PodUid, Option<usize>>,
    by_namespace: OnceCell<HashMap<&'a str, Vec<&'a Pod>>>,
    repellers: OnceCell<Vec<&'a Pod>>,
}

struct Spot<'a> {
    node: Cow<'a, Node>,
    state: State,
    guests: OnceCell<Vec<&'a Pod>>,
    /// What its guests request in all.
    used: OnceCell<Vec<(&'a str, i64)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// Cordoned or not Ready. Its Node still counts in a spread.
    Closed,
    Gone,
}

/// Why a Node will not take a pod, in the order that the scheduler asks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Closed,
    Taint(String),
    Selector,
    Volume(String),
    Port(i32),
    Short(String),
    Spread(String),
    Affinity,
    AntiAffinity,
}

/// What the rest of the board means for one pod, worked out once for all its candidates.
struct Surroundings<'b> {
    /// Label values that must, or must not, be shared.
    attracted: Option<Vec<HashSet<&'b str>>>,
    repelled: HashSet<(&'b str, &'b str)>,
    /// For each constraint, the pods in each domain and the fewest in any.
    spreads: Vec<(HashMap<&'b str, usize>, usize)>,
}

fn occupies(pod: &&Pod) -> bool {
    !pod.phase.is_finished() && !pod.deleting
}

impl<'a> Board<'a> {
    pub fn of(cluster: &'a ClusterView) -> Self {
        let spot = |node: &'a Node| Spot {
            state: if node.is_ready() && !node.has(Mark::Cordon) {
                State::Open
            } else {
                State::Closed
            },
            node: Cow::Borrowed(node),
            guests: OnceCell::new(),
            used: OnceCell::new(),
        };
        Self {
            cluster,
            spots: cluster.nodes().map(spot).collect(),
            by_name: cluster.nodes().enumerate().map(|(index, node)| (&node.name, index)).collect(),
            moved: HashMap::new(),
            by_namespace: OnceCell::new(),
            repellers: OnceCell::new(),
        }
    }

    pub fn find(&self, name: &NodeName) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn node(&self, spot: usize) -> &Node {
        &self.spots[spot].node
    }

    pub fn set(&mut self, spot: usize, state: State) {
        self.spots[spot].state = state;
    }

    /// A Node that is yet to be launched, with the pods that its DaemonSets will give it.
    pub fn add(&mut self, node: Node, daemons: Vec<&'a Pod>) -> usize {
        self.spots.push(Spot {
            node: Cow::Owned(node),
            state: State::Open,
            guests: daemons.into(),
            used: OnceCell::new(),
        });
        self.spots.len() - 1
    }

    pub fn guests(&self, spot: usize) -> &[&'a Pod] {
        let Spot { node, guests, .. } = &self.spots[spot];
        guests.get_or_init(|| self.cluster.pods_on(&node.name).filter(occupies).collect())
    }

    fn home(&self, pod: &Pod) -> Option<usize> {
        let home =
            self.moved.get(&pod.uid).copied().unwrap_or_else(|| self.find(pod.node.as_ref()?));
        home.filter(|spot| self.spots[*spot].state != State::Gone)
    }

    /// `None` takes it off the board.
    pub fn put(&mut self, pod: &'a Pod, to: Option<usize>) {
        for spot in self.home(pod).into_iter().chain(to) {
            self.guests(spot);
            self.spots[spot].used.take();
            if let Some(guests) = self.spots[spot].guests.get_mut() {
                guests.retain(|guest| guest.uid != pod.uid);
                guests.extend((Some(spot) == to).then_some(pod));
            }
        }
        self.moved.insert(&pod.uid, to);
    }

    /// The Node with the most room that takes the pod, or how many refuse for each reason.
    pub fn place(
        &self,
        pod: &Pod,
        first_choice: Option<usize>,
    ) -> Result<usize, BTreeMap<Misfit, usize>> {
        let around = self.surroundings(pod);
        if let Some(spot) = first_choice.filter(|spot| self.misfit(pod, *spot, &around).is_none()) {
            return Ok(spot);
        }
        let (mut best, mut refusals) = (None, BTreeMap::new());
        let (is_large, last, mut fits) =
            (self.by_name.len() > LARGE, self.spots.len().saturating_sub(1), 0);
        // A search that ends early begins with the newest Nodes, which have the most room.
        let spots = (0..self.spots.len()).map(|spot| if is_large { last - spot } else { spot });
        for spot in spots.filter(|spot| self.spots[*spot].state != State::Gone) {
            if fits == ENOUGH_FITS && is_large {
                break;
            }
            match self.misfit(pod, spot, &around) {
                Some(misfit) => *refusals.entry(misfit).or_default() += 1,
                None if pod.needs.requests.is_empty() && self.guests(spot).is_empty() => {
                    return Ok(spot);
                }
                None => (best, fits) = (best.max(Some((self.room(spot), spot))), fits + 1),
            }
        }
        best.map(|(_, spot)| spot).ok_or(refusals)
    }

    fn used(&self, spot: usize, resource: &str) -> i64 {
        let used = self.spots[spot].used.get_or_init(|| {
            let mut used = Vec::<(&str, i64)>::new();
            for (name, amount) in self.guests(spot).iter().flat_map(|guest| &guest.needs.requests) {
                match used.iter_mut().find(|(known, _)| known == name) {
                    Some((_, sum)) => *sum = sum.saturating_add(*amount),
                    None => used.push((name, *amount)),
                }
            }
            used
        });
        used.iter().find(|(name, _)| *name == resource).map_or(0, |(_, sum)| *sum)
    }

    /// In hundredths of its CPU plus hundredths of its memory, as the scheduler scores it.
    fn room(&self, spot: usize) -> i64 {
        let share = |resource| {
            let whole = *self.node(spot).allocatable.get(resource)?;
            (whole - self.used(spot, resource)).checked_div(whole / 100)
        };
        share("cpu").unwrap_or(0) + share("memory").unwrap_or(0)
    }

    fn shortage(&self, spot: usize, requests: &Resources) -> Option<String> {
        let allocatable = &self.node(spot).allocatable;
        if allocatable.get("pods").is_some_and(|most| self.guests(spot).len() as i64 >= most / 1000)
        {
            return Some("pod slots".to_owned());
        }
        let is_short = |(name, amount): &(&String, &i64)| {
            self.used(spot, name).saturating_add(**amount)
                > allocatable.get(*name).copied().unwrap_or(0)
        };
        requests.iter().find(is_short).map(|(name, _)| name.clone())
    }

    fn misfit(&self, pod: &Pod, spot: usize, around: &Surroundings) -> Option<Misfit> {
        let (node, needs) = (self.node(spot), &*pod.needs);
        let label = |key: &str| node.labels.get(key).map(String::as_str);
        let mut volumes = pod.claims.iter().filter_map(|claim| self.cluster.volume(claim));
        let taken = || self.guests(spot).iter().flat_map(|guest| &guest.needs.host_ports);
        let is_too_skewed =
            |(spread, (counts, fewest)): &(&Spread, &(HashMap<&str, usize>, usize))| {
                let own = usize::from(spread.term.matches(pod));
                label(&spread.term.topology).is_none_or(|domain| {
                    counts.get(domain).unwrap_or(&0) + own > fewest + spread.max_skew
                })
            };
        let shares = |index: usize, term: &PodTerm| {
            label(&term.topology).is_some_and(|domain| {
                around.attracted.as_ref().is_none_or(|all| all[index].contains(domain))
            })
        };
        None.or((self.spots[spot].state != State::Open).then_some(Misfit::Closed))
            .or_else(|| needs.untolerated(node).map(|taint| Misfit::Taint(taint.key.clone())))
            .or_else(|| (!needs.selects(node)).then_some(Misfit::Selector))
            .or_else(|| {
                volumes
                    .find(|each| each.reach.as_ref().is_some_and(|reach| !reach.admits(node)))
                    .map(|each| Misfit::Volume(each.name.clone()))
            })
            .or_else(|| {
                needs
                    .host_ports
                    .iter()
                    .find(|port| taken().any(|other| port.clashes_with(other)))
                    .map(|port| Misfit::Port(port.number))
            })
            .or_else(|| self.shortage(spot, &needs.requests).map(Misfit::Short))
            .or_else(|| {
                needs
                    .spread
                    .iter()
                    .zip(&around.spreads)
                    .find(is_too_skewed)
                    .map(|(spread, _)| Misfit::Spread(spread.term.topology.clone()))
            })
            .or_else(|| {
                (!needs.affinity.iter().enumerate().all(|(index, term)| shares(index, term)))
                    .then_some(Misfit::Affinity)
            })
            .or_else(|| {
                around
                    .repelled
                    .iter()
                    .any(|(key, domain)| label(key) == Some(domain))
                    .then_some(Misfit::AntiAffinity)
            })
    }

    /// The pods that a term matches, each with its Node.
    fn matching<'b>(&'b self, term: &'b PodTerm) -> impl Iterator<Item = (&'a Pod, usize)> + 'b {
        let all = self.by_namespace.get_or_init(|| {
            let mut all = HashMap::<_, Vec<_>>::new();
            self.cluster
                .pods()
                .filter(occupies)
                .for_each(|pod| all.entry(&*pod.name.namespace).or_default().push(pod));
            all
        });
        let lists: Vec<_> = match &term.namespaces {
            Some(names) => names.iter().filter_map(|name| all.get(name.as_str())).collect(),
            None => all.values().collect(),
        };
        lists
            .into_iter()
            .flatten()
            .filter(|pod| term.matches(pod))
            .filter_map(|pod| Some((*pod, self.home(pod)?)))
    }

    fn domain(&self, spot: usize, term: &PodTerm) -> Option<&str> {
        self.node(spot).labels.get(&term.topology).map(String::as_str)
    }

    fn surroundings<'b>(&'b self, pod: &'b Pod) -> Surroundings<'b> {
        let needs = &*pod.needs;
        let fits_all = |other: &Pod| needs.affinity.iter().all(|term| term.matches(other));
        let attracted = needs.affinity.iter().map(|term| {
            self.matching(term)
                .filter(|(other, _)| fits_all(other))
                .filter_map(|(_, spot)| self.domain(spot, term))
                .collect()
        });
        let attracted: Vec<HashSet<_>> = attracted.collect();
        // The first pod of a set that clings to itself may go anywhere.
        let is_first = attracted.iter().all(HashSet::is_empty) && fits_all(pod);

        let avoided = needs
            .anti_affinity
            .iter()
            .flat_map(|term| self.matching(term).map(move |(_, spot)| (term, spot)));
        let repellers = self.repellers.get_or_init(|| {
            self.cluster
                .pods()
                .filter(occupies)
                .filter(|other| !other.needs.anti_affinity.is_empty())
                .collect()
        });
        let avoiding = repellers
            .iter()
            .flat_map(|other| other.needs.anti_affinity.iter().map(move |term| (term, other)));
        let avoiding = avoiding
            .filter(|(term, _)| term.matches(pod))
            .filter_map(|(term, other)| Some((term, self.home(other)?)));
        Surroundings {
            attracted: (!is_first).then_some(attracted),
            repelled: avoided
                .chain(avoiding)
                .filter_map(|(term, spot)| Some((term.topology.as_str(), self.domain(spot, term)?)))
                .collect(),
            spreads: needs.spread.iter().map(|spread| self.spread_counts(pod, spread)).collect(),
        }
    }

    fn spread_counts<'b>(
        &'b self,
        pod: &Pod,
        spread: &'b Spread,
    ) -> (HashMap<&'b str, usize>, usize) {
        let cordon = Taint {
            key: "node.kubernetes.io/unschedulable".to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Taint::default()
        };
        let takes_cordons = pod.needs.tolerations.iter().any(|each| each.covers(&cordon));
        let counts_in = |spot: &usize| {
            let (node, state) = (self.node(*spot), self.spots[*spot].state);
            let is_tainted = || {
                pod.needs.untolerated(node).is_some() || (state == State::Closed && !takes_cordons)
            };
            state != State::Gone
                && pod.needs.spread.iter().all(|each| node.labels.contains_key(&each.term.topology))
                && (!spread.honours_affinity || pod.needs.selects(node))
                && !(spread.honours_taints && is_tainted())
        };
        let domains = (0..self.spots.len())
            .filter(counts_in)
            .filter_map(|spot| self.domain(spot, &spread.term));
        let mut counts: HashMap<_, _> = domains.map(|domain| (domain, 0)).collect();
        for spot in self.matching(&spread.term).map(|(_, spot)| spot).filter(counts_in) {
            counts.extend(
                self.domain(spot, &spread.term)
                    .map(|domain| (domain, counts.get(domain).unwrap_or(&0) + 1)),
            );
        }
        let fewest = counts.values().min().filter(|_| counts.len() >= spread.min_domains).copied();
        (counts, fewest.unwrap_or(0))
    }
}

impl Misfit {
    /// Completes "2 nodes …".
    pub fn describe(&self) -> String {
        match self {
            Self::Closed => "being drained, cordoned or not Ready".to_owned(),
            Self::Taint(key) => format!("tainted {key}"),
            Self::Selector => "outside its node selector or affinity".to_owned(),
            Self::Volume(name) => format!("out of reach of its volume {name}"),
            Self::Port(number) => format!("with host port {number} taken"),
            Self::Short(resource) => format!("short of {resource}"),
            Self::Spread(key) => format!("against its spread over {key}"),
            Self::Affinity => "away from the pods that it must be near".to_owned(),
            Self::AntiAffinity => "ruled out by pod anti-affinity".to_owned(),
        }
    }
}
