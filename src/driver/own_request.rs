//! Carries out the local user's `cordon`, `drain` or `replace`, whoever is driving.
//!
//! With no unfinished roll, a request starts a roll of its own. Otherwise this process cordons the
//! Nodes with the user's own rights, and the request joins the roll: through its driver if that is
//! alive, or else through this process, which drives only for the request.

use jiff::SignedDuration;

use super::{
    Refusal,
    command::Purpose,
    node_writes::NodeWriter,
    open_request::{OwnRequest, RequestStep},
    state::{Input, ProcessRole, RollProcess},
};
use crate::{
    fleet::{Fault, Node, NodeMarker, NodeName, NodeRef, NodeUid, Person},
    roll::{Change, ClusterChange, Goal, NodeRequest, RequestState, Scope, SelectedMachine},
    session::{Request, SessionCommand, TakeOver},
};

/// Longer than the lease lasts, so that a dead driver is found out first.
const ANSWER_WITHIN: SignedDuration = SignedDuration::from_secs(30);

impl RollProcess {
    fn node_writer(&self) -> Option<NodeWriter> {
        Some(NodeWriter { cluster: self.setup.cluster.clone()?, clock: self.setup.clock.clone() })
    }

    pub(super) fn set_cordon(&mut self, name: &NodeName, on: bool) {
        let Some((writer, node)) =
            self.node_writer().zip(self.world.cluster.node(name).map(Node::reference))
        else {
            return self.show_notice("That Node is gone.");
        };
        let (inputs, local) =
            (self.channels.inputs.clone(), self.setup.driver_settings.driver.clone());
        self.tasks.work.spawn(async move {
            let by = if on { Some(writer.person(&local).await) } else { None };
            let (name, verb) = (node.name.clone(), if on { "cordon" } else { "uncordon" });
            let _ = inputs.send(match writer.set_cordon(&[node], by.as_ref()).await.pop() {
                Some(Err(fault)) => {
                    Input::BackgroundError(format!("Could not {verb} {name}: {fault}"))
                }
                _ => Input::CordonSet(format!("{verb}ed {name}")),
            });
        });
    }

    /// A roll that has a driver gets a note, so that its record shows the change.
    pub(super) fn cordon_set(&mut self, what: String) {
        self.show_notice(format!("You have {what}."));
        if self.unfinished().is_some() && (self.writer().is_some() || self.live_driver().is_some())
        {
            self.handle_command(SessionCommand::Note(what).into());
        }
    }

    pub(super) fn begin_request(&mut self, request: NodeRequest, take_over: Option<TakeOver>) {
        if self.own_request.is_some() {
            return self.show_notice("Your previous request has not been answered yet.");
        }
        self.refusal = None;
        self.own_request =
            Some(OwnRequest { request, take_over, nodes: Vec::new(), step: RequestStep::New });
    }

    /// The term of the lease, if another process is renewing it.
    pub(super) fn live_driver(&self) -> Option<i32> {
        let lease = self.stored.lease.as_ref().filter(|lease| {
            lease.holder.is_some() && Some(lease.term) != self.stored.released_term
        })?;
        (!self.following.lease.has_run_out(self.setup.clock.now())).then_some(lease.term)
    }

    pub(super) fn advance_own_request(&mut self) {
        let Some(OwnRequest { request, step, take_over, .. }) = self.own_request.clone() else {
            return;
        };
        let now = self.setup.clock.now();
        match self.journal.log.as_ref().and_then(|log| log.roll().request_state(request.id)) {
            Some(RequestState::Refused(why)) => {
                return self.end_request(Some(Refusal::Request(why)));
            }
            Some(_) => {
                // A process that became the driver for its request has recorded the reason itself.
                if let Some(reason) =
                    self.setup.reason.clone().filter(|_| matches!(step, RequestStep::Sent { .. }))
                {
                    self.handle_command(SessionCommand::Note(format!("reason: {reason}")).into());
                }
                return self.end_request(None);
            }
            None if self.stopping.is_some() => return self.end_request(None),
            None => {}
        }
        let is_watching = matches!(self.role, ProcessRole::Watching);
        match (
            step,
            self.live_driver().filter(|_| take_over.is_none() && self.unfinished().is_some()),
        ) {
            (RequestStep::Cordoning, _) => {}
            (RequestStep::Claimed, _) if is_watching => {
                let refusal = self.refusal.take();
                self.end_request(refusal);
            }
            (RequestStep::New | RequestStep::Claimed, _)
                if self.unfinished().is_some() && self.own_nodes().is_empty() =>
            {
                if let Err(refusal) = self.cordon_for_request(&request) {
                    self.end_request(Some(refusal));
                }
            }
            _ if !is_watching => self.record_own_request(request),
            (RequestStep::Sent { term, at }, Some(live))
                if term == live && now >= at + ANSWER_WITHIN =>
            {
                let why = "the driver has not answered, and may be an older rollcage. The Nodes are cordoned. Run the command again with --take-over";
                self.end_request(Some(Refusal::Occupied(why.to_owned())));
            }
            (RequestStep::Sent { term, .. }, Some(live)) if term == live => {
                self.wake_by(now + SignedDuration::from_secs(1))
            }
            (_, Some(term)) => {
                self.request_sender()
                    .inspect(|sender| sender.send(term, Request::Nodes(Box::new(request))));
                self.set_step(RequestStep::Sent { term, at: now });
            }
            (_, None) => {
                let has_expired = self.following.lease.has_run_out(now);
                self.begin_claim(
                    Purpose::Request,
                    take_over.or(has_expired.then_some(TakeOver::Ask)),
                );
                self.set_step(RequestStep::Claimed);
            }
        }
    }

    fn own_nodes(&self) -> &[NodeRef] {
        self.own_request.as_ref().map_or(&[], |own| &own.nodes)
    }

    fn set_step(&mut self, step: RequestStep) {
        self.own_request.iter_mut().for_each(|own| own.step = step);
        self.wake_by(self.setup.clock.now());
    }

    fn record_own_request(&mut self, request: NodeRequest) {
        let driver = self.writer().filter(|writer| writer.leaving.is_none()).and(self.unfinished());
        if let Some(by) = driver.map(|roll| roll.driver_settings.driver.clone()) {
            self.add_request(&request, by);
            self.wake_by(self.setup.clock.now());
        }
    }

    fn cordon_for_request(&mut self, request: &NodeRequest) -> Result<(), Refusal> {
        let selection = self.select_for(request)?;
        let node = |machine: &SelectedMachine| {
            let unknown = || {
                Refusal::Request(format!(
                    "{} has no Node, so it cannot join the unfinished roll. Finish or abort that roll first",
                    machine.instance
                ))
            };
            self.world.cluster.node_of(&machine.instance).map(Node::reference).ok_or_else(unknown)
        };
        let nodes: Vec<_> = selection.machines().map(node).collect::<Result<_, _>>()?;
        let writer =
            self.node_writer().ok_or(Refusal::Request("it needs the cluster".to_owned()))?;
        let (inputs, local, goal) = (
            self.channels.inputs.clone(),
            self.setup.driver_settings.driver.clone(),
            request.scope.goal.clone(),
        );
        if let Some(own) = &mut self.own_request {
            // The driver must find exactly these Nodes, whatever their labels are by then.
            own.request.scope = Scope::of_nodes(
                goal.clone(),
                nodes.iter().map(|node| node.name.to_string()).collect(),
            );
            (own.nodes, own.step) = (nodes.clone(), RequestStep::Cordoning);
        }
        self.tasks.work.spawn(async move {
            let _ = inputs.send(Input::CordonedForRequest(
                cordon_and_mark(&writer, &nodes, &goal, &local).await,
            ));
        });
        Ok(())
    }

    pub(super) fn cordoned_for_request(&mut self, result: Result<Vec<NodeUid>, Fault>) {
        match (result, &mut self.own_request) {
            (Ok(cordoned), Some(own)) => {
                (own.request.cordoned, own.step) = (cordoned, RequestStep::Cordoned)
            }
            (Err(fault), _) => self.end_request(Some(fault.into())),
            (Ok(_), None) => {}
        }
    }

    fn end_request(&mut self, refusal: Option<Refusal>) {
        let Some((own, writer)) = self.own_request.take().zip(self.node_writer()) else { return };
        self.refusal = refusal.or(self.refusal.take());
        self.tasks.requests.spawn(async move {
            writer
                .change_each(&own.nodes, |node| ClusterChange::RemoveMarker {
                    node,
                    marker: NodeMarker::Requested,
                })
                .await;
        });
    }
}

/// Returns the Nodes whose cordon the roll should treat as its own.
async fn cordon_and_mark(
    writer: &NodeWriter,
    nodes: &[NodeRef],
    goal: &Goal,
    local: &Person,
) -> Result<Vec<NodeUid>, Fault> {
    let add = |marker| move |node| ClusterChange::AddMarker { node, marker };
    let cordons = match goal {
        Goal::Drain => writer.set_cordon(nodes, Some(&writer.person(local).await)).await,
        _ => writer.change_each(nodes, add(NodeMarker::Cordon)).await,
    };
    let cordons: Vec<_> = cordons.into_iter().collect::<Result<_, _>>()?;
    writer
        .change_each(nodes, add(NodeMarker::Requested))
        .await
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    let made = nodes
        .iter()
        .zip(cordons)
        .filter(|(_, change)| *change == Change::Made && *goal != Goal::Drain);
    Ok(made.map(|(node, _)| node.uid.clone()).collect())
}
