//! The scheduler's rules that depend on where other pods are: affinity, anti-affinity and spread.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::scheduler_model::{
    AntiAffinityTerms, FitFailure, Matched, PodPosition, SchedulerModel, State, Topology, occupies,
};
use crate::fleet::{Pod, PodTerm, Spread};

/// The constraints that other pods put on one pod. They are computed once, and then checked against
/// each candidate Node.
pub struct PlacementContext<'a> {
    spreads: Vec<Skew<'a>>,
    /// For each affinity term, the domains that satisfy it.
    required_domains: Vec<(Rc<Topology>, Vec<usize>)>,
    /// True if the pod matches its own affinity terms and no placed pod does. The scheduler lets
    /// such a first pod run in any domain.
    is_first: bool,
    forbidden_domains: Vec<(Rc<Topology>, Vec<usize>)>,
}

struct Skew<'a> {
    label: &'a str,
    topology: Rc<Topology>,
    pods_in: BTreeMap<usize, usize>,
    /// A domain that has this many matching pods cannot take another without exceeding `maxSkew`.
    full: usize,
}

impl<'a> SchedulerModel<'a> {
    fn matching(&self, term: &'a PodTerm) -> Matched<'a> {
        let alike = self.neighbours.alike.get_or_init(|| {
            let mut alike = HashMap::<_, HashMap<_, Vec<_>>>::new();
            for pod in self.cluster.pods().filter(occupies) {
                alike
                    .entry(&*pod.name.namespace)
                    .or_default()
                    .entry(Arc::as_ptr(&pod.labels))
                    .or_default()
                    .push(pod);
            }
            alike
        });
        let find = || {
            let namespaces: Vec<_> = match &term.namespaces {
                Some(names) => names.iter().filter_map(|name| alike.get(name.as_str())).collect(),
                None => alike.values().collect(),
            };
            let sets = namespaces.into_iter().flat_map(HashMap::values);
            sets.filter(|set| term.matches(set[0]))
                .flatten()
                .map(|pod| (*pod, self.pod_position(pod)))
                .collect()
        };
        self.neighbours.matched.borrow_mut().entry(term).or_insert_with(find).clone()
    }

    /// The anti-affinity terms of other pods that match this pod. A term is left out if checking
    /// this pod's own identical term already covers it.
    fn anti_affinity_against(
        &self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a PodTerm, &Vec<PodPosition>)> {
        let anti_affinity_terms = self.neighbours.anti_affinity_terms.get_or_init(|| {
            let mut anti_affinity_terms = HashMap::<_, AntiAffinityTerms>::new();
            for other in self.cluster.pods_with_anti_affinity().filter(occupies) {
                for term in &other.needs.anti_affinity {
                    let named = term.namespaces.iter().flatten().map(|name| Some(name.as_str()));
                    for namespace in named.chain(term.namespaces.is_none().then_some(None)) {
                        let holders = anti_affinity_terms
                            .entry(namespace)
                            .or_default()
                            .entry((term, term.matches(other)));
                        holders.or_default().push(self.pod_position(other));
                    }
                }
            }
            anti_affinity_terms
        });
        let near =
            [Some(&*pod.name.namespace), None].map(|namespace| anti_affinity_terms.get(&namespace));
        near.into_iter().flatten().flatten().filter_map(|((term, is_mutual), holders)| {
            let counts =
                term.matches(pod) && !(*is_mutual && pod.needs.anti_affinity.contains(term));
            counts.then_some((*term, holders))
        })
    }

    fn topology(&self, term: &'a PodTerm) -> Rc<Topology> {
        let mut topologies = self.neighbours.topologies.borrow_mut();
        let topology = topologies.entry(&term.topology).or_default();
        for node_index in topology.domain_of.len()..self.size() {
            let Topology { numbers, domain_of, nodes_in } = Rc::make_mut(topology);
            domain_of.push(self.node(node_index).labels.get(&term.topology).map(|value| {
                let domain = *numbers.entry(value.clone()).or_insert(nodes_in.len());
                nodes_in.resize_with(numbers.len(), Vec::new);
                nodes_in[domain].push(node_index);
                domain
            }));
        }
        topology.clone()
    }

    fn domains<'s>(
        &self,
        term: &'a PodTerm,
        pod_positions: impl Iterator<Item = &'s PodPosition>,
    ) -> (Rc<Topology>, Vec<usize>) {
        let topology = self.topology(term);
        let mut domains: Vec<_> = pod_positions
            .filter_map(|pod_position| topology.domain_of[self.home(pod_position)?])
            .collect();
        domains.sort_unstable();
        (topology, domains)
    }

    pub(super) fn placement_context(&self, pod: &'a Pod) -> PlacementContext<'a> {
        let needs = &*pod.needs;
        let fits_all = |other: &Pod| needs.affinity.iter().all(|term| term.matches(other));
        let required_domains = needs.affinity.iter().map(|term| {
            self.domains(
                term,
                self.matching(term)
                    .iter()
                    .filter(|(other, _)| fits_all(other))
                    .map(|(_, pod_position)| pod_position),
            )
        });
        let required_domains: Vec<_> = required_domains.collect();
        let avoided = needs.anti_affinity.iter().map(|term| {
            self.domains(term, self.matching(term).iter().map(|(_, pod_position)| pod_position))
        });
        let avoiding = self
            .anti_affinity_against(pod)
            .map(|(term, holders)| self.domains(term, holders.iter()));
        PlacementContext {
            spreads: needs.spread.iter().map(|spread| self.skew(pod, spread)).collect(),
            is_first: required_domains.iter().all(|(_, domains)| domains.is_empty())
                && fits_all(pod),
            required_domains,
            forbidden_domains: avoided.chain(avoiding).collect(),
        }
    }

    fn skew(&self, pod: &'a Pod, spread: &'a Spread) -> Skew<'a> {
        let takes_cordons = pod.needs.tolerates_cordon();
        let all: Vec<_> = pod.needs.spread.iter().map(|each| self.topology(&each.term)).collect();
        let counts_in = |node_index: &usize| {
            let (node, state) = (self.node(*node_index), self.state(*node_index));
            let is_tainted = || {
                pod.needs.untolerated(node).is_some() || (state == State::Closed && !takes_cordons)
            };
            state != State::Gone
                && all.iter().all(|topology| topology.domain_of[*node_index].is_some())
                && (!spread.honours_affinity || pod.needs.selects(node))
                && !(spread.honours_taints && is_tainted())
        };
        let (topology, mut pods_in) = (self.topology(&spread.term), BTreeMap::new());
        let homes = self.matching(&spread.term);
        let homes =
            homes.iter().filter_map(|(_, pod_position)| self.home(pod_position)).filter(counts_in);
        homes
            .filter_map(|node_index| topology.domain_of[node_index])
            .for_each(|domain| *pods_in.entry(domain).or_default() += 1);

        // Search the newest Nodes first, because they are the least likely to have been removed.
        let is_empty = |(domain, model_nodes): (usize, &Vec<usize>)| {
            !pods_in.contains_key(&domain) && model_nodes.iter().rev().any(counts_in)
        };
        let has_floor = pods_in.len() >= spread.min_domains
            && !topology.nodes_in.iter().enumerate().rev().any(is_empty);
        let fewest = pods_in.values().min().filter(|_| has_floor).unwrap_or(&0);
        let full = fewest + spread.max_skew + usize::from(!spread.term.matches(pod));
        Skew { label: &spread.term.topology, topology, pods_in, full }
    }
}

impl PlacementContext<'_> {
    pub fn fit_failure(&self, node_index: usize) -> Option<FitFailure> {
        let is_full = |skew: &&Skew| {
            skew.topology.domain_of[node_index]
                .is_none_or(|domain| *skew.pods_in.get(&domain).unwrap_or(&0) >= skew.full)
        };
        let is_among = |(topology, domains): &(Rc<Topology>, Vec<usize>)| {
            topology.domain_of[node_index].map(|domain| domains.binary_search(&domain).is_ok())
        };
        let is_near = |term| is_among(term).is_some_and(|shares| shares || self.is_first);
        (self.spreads.iter().find(is_full).map(|skew| FitFailure::Spread(skew.label.to_owned())))
            .or_else(|| {
                (!self.required_domains.iter().all(is_near)).then_some(FitFailure::Affinity)
            })
            .or_else(|| {
                self.forbidden_domains
                    .iter()
                    .any(|term| is_among(term) == Some(true))
                    .then_some(FitFailure::AntiAffinity)
            })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::fleet::{
        ClusterUpdate, ClusterView, Delta, HOSTNAME, Node, ObjectName, Requirement, SchedulingNeeds,
    };

    fn node(number: usize, rng: &mut Rng) -> Node {
        let zone = (rng.u8(..6) > 0).then(|| ("zone".to_owned(), rng.u8(..3).to_string()));
        let labels = [(HOSTNAME.to_owned(), number.to_string())].into_iter().chain(zone).collect();
        Node { name: number.to_string().into(), labels, problem: None, ..Node::default() }
    }

    fn pod(number: usize, rng: &mut Rng) -> Pod {
        let mut terms = || {
            let term = PodTerm {
                selector: Some(vec![Requirement::In(
                    "app".to_owned(),
                    vec![rng.u8(..2).to_string()],
                )]),
                namespaces: (rng.u8(..4) > 0).then(|| vec![rng.u8(..2).to_string()]),
                topology: [HOSTNAME, "zone"][rng.usize(..2)].to_owned(),
            };
            Vec::from_iter((rng.u8(..3) == 0).then_some(term))
        };
        let (affinity, anti_affinity, spread) = (terms(), terms(), terms());
        let spread = spread.into_iter().map(|term| Spread {
            term,
            max_skew: 1,
            min_domains: rng.usize(1..4),
            ..Spread::default()
        });
        Pod {
            needs: Arc::new(SchedulingNeeds {
                affinity,
                anti_affinity,
                spread: spread.collect(),
                ..SchedulingNeeds::default()
            }),
            uid: number.to_string().into(),
            name: ObjectName::new(&rng.u8(..2).to_string(), "pod"),
            node: Some(rng.usize(..5).to_string().into()),
            labels: Arc::new([("app".to_owned(), rng.u8(..2).to_string())].into()),
            ..Pod::default()
        }
    }

    /// A simple implementation of the rules in the scheduler's documentation, with no indexes. The
    /// test compares the real implementation with it.
    fn reference_fit_failure(
        scheduler: &SchedulerModel,
        pod: &Pod,
        node_index: usize,
    ) -> Option<FitFailure> {
        let label =
            |node_index, term: &PodTerm| scheduler.node(node_index).labels.get(&term.topology);
        let live = || {
            (0..scheduler.size()).filter(|node_index| scheduler.state(*node_index) != State::Gone)
        };
        let placed = || {
            live().flat_map(|home| scheduler.pods_on(home).iter().map(move |other| (*other, home)))
        };
        let shares = |home, term: &PodTerm| {
            label(node_index, term).is_some() && label(home, term) == label(node_index, term)
        };
        for Spread { term, min_domains, .. } in &pod.needs.spread {
            let pods_in = |domain| {
                placed()
                    .filter(|(other, home)| {
                        term.matches(other) && label(*home, term) == Some(domain)
                    })
                    .count()
            };
            let all: BTreeMap<_, _> = live()
                .filter_map(|each| label(each, term))
                .map(|domain| (domain, pods_in(domain)))
                .collect();
            let fewest = all.values().min().filter(|_| all.len() >= *min_domains).unwrap_or(&0);
            if label(node_index, term)
                .is_none_or(|own| pods_in(own) + usize::from(term.matches(pod)) > fewest + 1)
            {
                return Some(FitFailure::Spread(term.topology.clone()));
            }
        }
        for term in &pod.needs.affinity {
            let mut peers = placed()
                .filter(|(other, home)| term.matches(other) && label(*home, term).is_some())
                .peekable();
            let is_first =
                peers.peek().is_none() && term.matches(pod) && label(node_index, term).is_some();
            if !is_first && !peers.any(|(_, home)| shares(home, term)) {
                return Some(FitFailure::Affinity);
            }
        }
        let repels = |holder: &Pod, other, home| {
            holder.needs.anti_affinity.iter().any(|term| term.matches(other) && shares(home, term))
        };
        placed()
            .any(|(other, home)| repels(pod, other, home) || repels(other, pod, home))
            .then_some(FitFailure::AntiAffinity)
    }

    #[test]
    fn the_indexes_follow_pods_and_nodes_as_they_come_and_go() {
        let mut verdicts = BTreeMap::<_, usize>::new();
        for seed in 0..200 {
            let (mut rng, mut cluster) = (Rng::with_seed(seed), ClusterView::default());
            let pods: Vec<_> = (0..8).map(|number| pod(number, &mut rng)).collect();
            cluster.apply(ClusterUpdate::Nodes(Delta::Reset(
                (0..5).map(|number| node(number, &mut rng)).collect(),
            )));
            cluster.apply(ClusterUpdate::Pods(Delta::Reset(pods.clone())));
            let mut scheduler = SchedulerModel::of(&cluster);
            for _ in 0..12 {
                let mover = cluster.pod(&pods[rng.usize(..8)].uid).unwrap();
                scheduler.put(mover, None);
                let live: Vec<_> = (0..scheduler.size())
                    .filter(|node_index| scheduler.state(*node_index) != State::Gone)
                    .collect();
                for node_index in live.iter().copied() {
                    let verdict = scheduler.placement_context(mover).fit_failure(node_index);
                    assert_eq!(
                        verdict,
                        reference_fit_failure(&scheduler, mover, node_index),
                        "seed {seed}"
                    );
                    *verdicts.entry(verdict).or_default() += 1;
                }
                scheduler.put(mover, rng.choice(live));
                match rng.u8(..6) {
                    0 => scheduler.set(rng.usize(..scheduler.size()), State::Gone),
                    1 => drop(scheduler.add(node(scheduler.size(), &mut rng), Vec::new())),
                    _ => {}
                }
            }
        }
        assert!(verdicts.len() == 5 && verdicts.values().all(|times| *times > 100), "{verdicts:?}");
    }
}
