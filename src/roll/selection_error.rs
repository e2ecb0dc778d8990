//! Why the machines of a roll cannot be selected.

use crate::fleet::{BackendId, Fault, Fleet, GroupName, NameError, NodeOwner};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no instance group named {name}; {known}")]
    UnknownGroup { name: GroupName, known: String },
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("no Node matches the selector `{0}`; check it with `kubectl get nodes --show-labels`")]
    NoMatch(String),
    #[error(
        "{0} is named, but --instance-group, --role or --selector leaves it out; remove one of them"
    )]
    LeftOut(String),
    #[error("{what} cannot be rolled: {}. {}", owner.why_unknown(), owner.what_is_possible())]
    OtherOwner { what: String, owner: NodeOwner },
    #[error(
        "group {0} has an unknown role, so rollcage cannot tell when to roll it; correct its role tag, or leave it out with --instance-group"
    )]
    UnknownRole(GroupName),
    #[error(
        "maxSurge and maxUnavailable are both 0 for group {0}, so no machine can be replaced; raise one of them"
    )]
    NoAllowance(GroupName),
    #[error("group {0} is the control plane, which cannot surge; remove its maxSurge")]
    ControlPlaneSurge(GroupName),
    #[error("{0} is the last control-plane group; deleting it would destroy the cluster")]
    LastControlPlane(GroupName),
    #[error("group {group} cannot be rolled with these settings: {why}")]
    Unsupported { group: GroupName, why: &'static str },
    #[error("group {group} cannot be upgraded: {why}")]
    Upgrade { group: GroupName, why: String },
    #[error("{from} cannot be handed over to {to}: {why}")]
    Handover { from: GroupName, to: GroupName, why: String },
    #[error("group {group} cannot be deleted: {why}")]
    Undeletable { group: GroupName, why: String },
    #[error(
        "the groups of {backend} cannot be read ({fault}), so some machines would be left out. Fix that, or name the groups to roll with --instance-group"
    )]
    UnreadBackend { backend: BackendId, fault: Fault },
}

impl SelectionError {
    pub(super) fn if_unread(fleet: &Fleet) -> Result<(), Self> {
        let unread = fleet.unread.first().cloned();
        unread.map_or(Ok(()), |(backend, fault)| Err(Self::UnreadBackend { backend, fault }))
    }
}
