//! Finds the machine that a person means by a name, which may be shortened as it is on the screen.

use super::{ids::InstanceId, node::Node, text::list};

/// The length of the shortest instance ID that the screen shows, such as `i-7d182d`.
const SHORTEST_ID: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("no machine or Node of this cluster is called {0}; `rollcage status` lists them")]
    Unknown(String),
    #[error("{word} could mean {candidates}; give the whole name")]
    Ambiguous { word: String, candidates: String },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spelling {
    Short,
    Whole,
    NodeName,
}

fn spelling(word: &str, id: &InstanceId, node: Option<&Node>) -> Option<Spelling> {
    let node_name = node.map(|node| node.name.as_ref());
    let machine_name = node.and_then(Node::machine_name);
    let host = node_name.and_then(|name| name.split('.').next());
    let mut names =
        [Some(id.name()), machine_name.as_deref(), node_name, host].into_iter().flatten();
    let is_short_for = |name: &str| match word.split_once('…') {
        Some((start, end)) => {
            word.len() > '…'.len_utf8() && name.starts_with(start) && name.ends_with(end)
        }
        None => {
            name == word
                || (word.len() >= SHORTEST_ID && word.starts_with("i-") && name.starts_with(word))
        }
    };
    match () {
        () if node_name == Some(word) => Some(Spelling::NodeName),
        () if id.is_called(word) || machine_name.as_deref() == Some(word) => Some(Spelling::Whole),
        () => names.any(is_short_for).then_some(Spelling::Short),
    }
}

/// Returns the one candidate that `word` names. It may start with `node/`, as for kubectl.
pub fn find_machine<'a>(
    word: &str,
    candidates: impl Iterator<Item = (InstanceId, Option<&'a Node>)>,
) -> Result<(InstanceId, Option<&'a Node>), NameError> {
    let word = word.trim();
    let name =
        ["node/", "nodes/", "no/"].iter().find_map(|kind| word.strip_prefix(kind)).unwrap_or(word);
    let mut found: Vec<_> =
        candidates.filter_map(|(id, node)| Some((spelling(name, &id, node)?, id, node))).collect();
    let best = found.iter().map(|(spelling, ..)| *spelling).max();
    found.retain(|(spelling, ..)| Some(*spelling) == best);
    match &found[..] {
        [] => Err(NameError::Unknown(word.to_owned())),
        [(_, id, node)] => Ok((id.clone(), *node)),
        several => {
            let names = several
                .iter()
                .map(|(_, id, node)| node.map_or(id.name(), |node| node.name.as_ref()));
            Err(NameError::Ambiguous { word: word.to_owned(), candidates: list(names, 5) })
        }
    }
}
