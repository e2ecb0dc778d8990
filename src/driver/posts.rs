//! What a driver remembers of its posts to the webhook.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::{fleet::InstanceId, roll::Stage};

#[derive(Default)]
pub(super) struct Posts {
    /// Closes when the latest post has ended.
    pub latest: Option<oneshot::Receiver<()>>,
    /// When each wait that blocks a drain was first seen, by its headline.
    pub blocked_since: BTreeMap<String, Timestamp>,
    /// The machines whose blocked drain has been posted.
    pub blocked: BTreeSet<InstanceId>,
    /// The open second approvals that have been posted.
    pub second_approvals: BTreeSet<(InstanceId, Stage)>,
}
