//! Which groups and machines pass the filter, and in what order. For a large fleet that is too slow to
//! compute for every frame, so it is kept until something that it depends on changes.

use std::sync::Arc;

use super::sort::{Sort, urgency};
use crate::{
    driver::Snapshot,
    fleet::{GroupStatus, InstanceStatus, Matches, UsageByNode, contains_text},
};

#[derive(Clone, Default, PartialEq)]
pub struct Filter {
    /// In lower case. If it is empty, everything passes.
    pub text: String,
    pub is_inverted: bool,
}

impl Filter {
    pub fn of(typed: &str) -> Self {
        let (text, is_inverted) =
            typed.strip_prefix('!').map_or((typed, false), |rest| (rest, true));
        Self { text: text.trim().to_lowercase(), is_inverted }
    }

    /// True if the text is in the machine's own row, and not only among its pods or labels.
    pub fn is_in_row(&self, group: &GroupStatus, each: &InstanceStatus) -> bool {
        let optional = [&each.machine_type, &each.kubelet_version, &each.private_ip]
            .into_iter()
            .flatten()
            .map(String::as_str);
        let mut texts = [
            group.name.as_ref(),
            each.id.as_ref(),
            each.node.as_ref().map_or("", AsRef::as_ref),
            &each.zone,
        ]
        .into_iter()
        .chain(optional);
        texts.any(|text| contains_text(text, &self.text))
            || contains_text(&each.status.to_string(), &self.text)
            || (each.node.is_some() && contains_text(&each.health.in_brief(), &self.text))
    }
}

#[derive(Default)]
pub struct RowOrder {
    /// Indexes of groups.
    pub groups: Vec<usize>,
    /// The index of each machine's group, and its own index in that group.
    pub machines: Vec<(usize, usize)>,
    listed: Arc<Vec<GroupStatus>>,
    matches: Option<Arc<Matches>>,
    usage: Option<UsageByNode>,
    filter: Filter,
    sort: Sort,
}

impl RowOrder {
    pub fn is_for(
        &self,
        snapshot: &Snapshot,
        filter: &Filter,
        matches: Option<&Arc<Matches>>,
        sort: Sort,
    ) -> bool {
        Arc::ptr_eq(&self.listed, &snapshot.groups)
            && (self.filter == *filter && self.sort == sort)
            && self.matches.as_ref().map(Arc::as_ptr) == matches.map(Arc::as_ptr)
            && self.usage.as_ref().is_none_or(|usage| usage.is_same(&snapshot.usage))
    }

    pub fn of(
        snapshot: &Snapshot,
        filter: Filter,
        matches: Option<&Arc<Matches>>,
        sort: Sort,
    ) -> Self {
        let listed = snapshot.groups.clone();
        let passes = |is_match: &dyn Fn() -> bool| {
            filter.text.is_empty() || is_match() != filter.is_inverted
        };
        let (mut groups, mut machines) = (Vec::new(), Vec::new());
        for (number, group) in listed.iter().enumerate() {
            let is_found = |each: &InstanceStatus| {
                each.node
                    .as_ref()
                    .zip(matches)
                    .is_some_and(|(node, found)| found.nodes.contains_key(node))
            };
            let passing =
                group.instances.iter().enumerate().filter(|(_, each)| {
                    passes(&|| is_found(each) || filter.is_in_row(group, each))
                });
            let before = machines.len();
            machines.extend(passing.map(|(index, _)| (number, index)));
            if machines.len() > before
                || (group.instances.is_empty()
                    && passes(&|| contains_text(group.name.as_ref(), &filter.text)))
            {
                groups.push(number);
            }
        }
        match sort {
            Sort::Name => groups.sort_by_key(|group| &listed[*group].name),
            Sort::Status => groups.sort_by_key(|group| urgency(listed[*group].status)),
            _ => {}
        }
        sort.apply(
            &mut machines,
            |(group, index)| &listed[*group].instances[*index],
            &snapshot.usage,
        );
        Self {
            groups,
            machines,
            listed,
            matches: matches.cloned(),
            usage: sort.depends_on_pods().then(|| snapshot.usage.clone()),
            filter,
            sort,
        }
    }
}
