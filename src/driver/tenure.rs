//! Holding a cluster's lease for work that is not a roll.

use std::sync::Arc;

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{Refusal, TakeOver, claim::take_lease, presence::Voice};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder},
    journal::{Order, Standing},
};

/// Dropping it lets the lease run out, as a crash would.
pub struct Tenure {
    clock: Clock,
    orders: mpsc::UnboundedSender<Order>,
    standing: watch::Receiver<Standing>,
    _tasks: JoinSet<()>,
}

impl Tenure {
    /// The caller holds the lock of the state folder that `seat` names.
    pub async fn take(
        cluster: Arc<dyn Cluster>,
        clock: Clock,
        (host, seat): (String, String),
        take_over: Option<TakeOver>,
    ) -> Result<Self, Refusal> {
        let me = Holder { person: cluster.identify().await?, host, seat };
        let mut tasks = JoinSet::new();
        let take_over = take_over.map(|how| {
            let report = |fault| tracing::warn!(%fault, "the driver was not asked for control");
            let (voice, speaking) = Voice::new(cluster.clone(), clock.clone(), report);
            tasks.spawn(speaking);
            (how, voice)
        });
        let ((), keeper) = take_lease(cluster, &clock, me, || Ok(()), take_over).await?;
        let (orders, inbox) = mpsc::unbounded_channel();
        let (report, standing) = watch::channel(keeper.standing());
        tasks.spawn(keeper.run(inbox, report));
        Ok(Self { clock, orders, standing, _tasks: tasks })
    }

    /// Asked before every write. A lapse that passes is waited out for a moment.
    pub async fn check(&self) -> Result<(), Refusal> {
        let mut standing = self.standing.clone();
        let is_clear = |now: &Standing| now.deposed || self.clock.now() < now.trusted_until;
        let holds = tokio::select! {
            biased;
            found = standing.wait_for(is_clear) => found.is_ok_and(|now| !now.deposed),
            () = self.clock.sleep(jiff::SignedDuration::from_secs(10)) => false,
        };
        let lost = "this cluster's lease could not be kept; see who has it with `rollcage watch`";
        if holds { Ok(()) } else { Err(Refusal::Occupied(lost.to_owned())) }
    }

    pub async fn release(mut self) {
        let _ = self.orders.send(Order::Release);
        while self.standing.changed().await.is_ok() {}
    }
}
