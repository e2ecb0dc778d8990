//! How a driver checks a `drain` or `replace`, and adds it to its roll.

use jiff::SignedDuration;

use super::{Refusal, open_request::PartnerRequest, state::RollProcess};
use crate::{
    fleet::{GroupName, InstanceId, NodeMarker, NodeRef, Person, list},
    roll::{
        Choice, DriverSettings, Event, Goal, NodeRequest, Options, Remedy, Selection,
        SelectionInputs,
    },
};

/// How far the watch of the Nodes may be behind that of the inbox.
const MARK_SHOWS_WITHIN: SignedDuration = SignedDuration::from_secs(10);

impl RollProcess {
    /// The settings that a request's machines are selected and forecast with.
    pub(super) fn settings_for(&self, request: &NodeRequest) -> DriverSettings {
        let options = match self.unfinished().filter(|_| request.scope.goal == Goal::Replace) {
            Some(roll) => {
                let own = &request.options;
                Options {
                    allow_downtime: own.allow_downtime,
                    evict_jobs: own.evict_jobs,
                    evict_do_not_disrupt: own.evict_do_not_disrupt,
                    ..Options::default()
                }
                .or(roll.options())
            }
            None => request.options.clone(),
        };
        DriverSettings { options, ..self.setup.driver_settings.clone() }
    }

    /// Selects the request's machines, and fails unless all of them can be done.
    pub(super) fn select_for(&self, request: &NodeRequest) -> Result<Selection, Refusal> {
        let refuse = |why: String| Err(Refusal::Request(why));
        let Some(fleet) = self.world.fleet.as_ref().filter(|_| self.setup.cluster.is_some()) else {
            return refuse("the cluster has not been read".to_owned());
        };
        let (scope, driver_settings) = (&request.scope, &self.settings_for(request));
        if !matches!(scope.goal, Goal::Drain | Goal::Replace)
            || (scope.filter.nodes.is_empty() && scope.filter.selector.is_none())
        {
            return refuse("it names no Node to drain or replace".to_owned());
        }
        let (cluster, now) = (&self.world.cluster, self.setup.clock.now());
        let selection = Selection::make(SelectionInputs {
            fleet,
            cluster,
            scope,
            driver_settings,
            choice: &Choice::default(),
            now,
            can_ask: false,
        })?;
        let is_sibling = |name: &&GroupName| {
            self.unfinished()
                .and_then(|roll| roll.group(name))
                .is_some_and(|run| run.name() != *name)
        };
        if let Some(name) = selection.groups.iter().map(|part| &part.group.name).find(is_sibling) {
            return refuse(format!("{name} is taking over from another group in this roll"));
        }
        if let Some(left) = selection.left.first() {
            return refuse(format!(
                "{} cannot be replaced, because {}",
                left.instance, left.reason
            ));
        }
        let Some(roll) = self.unfinished() else { return Ok(selection) };
        let is_surge = |id: &InstanceId| {
            roll.groups.iter().any(|run| run.machines.unassigned_surge.contains(id))
                || roll
                    .machine_runs()
                    .any(|(_, other)| other.replacement.machine.as_ref() == Some(id))
        };
        let surge = selection
            .machines()
            .find(|each| is_surge(&each.instance))
            .map(|each| each.instance.clone());
        match surge {
            _ if roll.aborting => refuse(format!(
                "roll {} is being aborted. Let that finish, or run `rollcage abort --yes`, then try again",
                roll.id
            )),
            _ if scope.goal == Goal::Replace && roll.scope.goal.removes() => refuse(format!(
                "roll {} removes machines, so a replacement cannot join it. Finish or abort it, or use `rollcage drain`",
                roll.id
            )),
            Some(id) => refuse(format!(
                "{id} is a new machine that roll {} has not finished with. Skip the machine that it replaces, or abort",
                roll.id
            )),
            None => Ok(selection),
        }
    }

    pub(super) fn add_request(&mut self, request: &NodeRequest, by: Person) {
        let selection = match self.select_for(request) {
            Ok(selection) => selection,
            Err(Refusal::Request(why)) => {
                return self.record(Event::RequestRefused { request: request.id, by, why });
            }
            Err(refusal) => {
                return self.record(Event::RequestRefused {
                    request: request.id,
                    by,
                    why: refusal.to_string(),
                });
            }
        };
        let is_drain = request.scope.goal == Goal::Drain;
        let mut choices = Vec::new();
        for instance in selection.machines().filter(|_| !is_drain).map(|each| &each.instance) {
            choices.extend(
                request
                    .options
                    .allow_downtime()
                    .then(|| Remedy::AcceptDowntime { instance: instance.clone() }),
            );
            choices.extend(
                request
                    .options
                    .evict_jobs()
                    .then(|| Remedy::EvictJobs { instance: instance.clone() }),
            );
            choices.extend(
                request
                    .options
                    .evict_do_not_disrupt()
                    .then(|| Remedy::EvictDoNotDisrupt { instance: instance.clone() }),
            );
        }
        self.record(Event::Requested {
            request: request.id,
            by: by.clone(),
            options: is_drain.then(|| Box::new(request.options.clone())),
            cordoned: self.own_cordons(request, &selection),
            control_plane_size: selection.control_plane_size,
            groups: selection.groups,
        });
        if is_drain {
            self.record_overrides(&request.options, &by);
        }
        // A remedy would also answer a hold that the person who asked has not seen.
        if self.unfinished().is_some_and(|roll| roll.hold.is_none()) {
            choices
                .into_iter()
                .for_each(|remedy| self.record(Event::Remedied { remedy, by: by.clone() }));
        }
    }

    pub(super) fn own_cordons(
        &self,
        request: &NodeRequest,
        selection: &Selection,
    ) -> Vec<(InstanceId, NodeRef)> {
        let nodes = selection.machines().filter_map(|each| {
            Some((each.instance.clone(), self.world.cluster.node_of(&each.instance)?.reference()))
        });
        nodes.filter(|(_, node)| request.cordoned.contains(&node.uid)).collect()
    }

    pub(super) fn record_overrides(&mut self, options: &Options, by: &Person) {
        let flags = options.drain_overrides();
        if !flags.is_empty() {
            self.record(Event::DrainOverridden { flags, by: by.clone() });
        }
    }

    pub(super) fn receive_request(&mut self, request: NodeRequest, by: Person) {
        let until = self.setup.clock.now() + MARK_SHOWS_WITHIN;
        self.writer_mut().into_iter().for_each(|writer| {
            writer.partner_requests.push(PartnerRequest {
                request: request.clone(),
                by: by.clone(),
                until,
            })
        });
    }

    /// Anyone who may watch can write to the inbox, so a request counts only if its Nodes have a mark
    /// that needs the right to change Nodes.
    pub(super) fn handle_partner_requests(&mut self) {
        let waiting = self
            .writer_mut()
            .map(|writer| std::mem::take(&mut writer.partner_requests))
            .unwrap_or_default();
        for PartnerRequest { request, by, until } in waiting {
            let is_marked = |name: &&String| {
                self.world
                    .cluster
                    .node(&name.as_str().into())
                    .is_some_and(|node| node.has(NodeMarker::Requested))
            };
            let unmarked =
                list(request.scope.filter.nodes.iter().filter(|name| !is_marked(name)), 3);
            if self.unfinished().is_none_or(|roll| roll.request_state(request.id).is_some()) {
                continue;
            } else if unmarked.is_empty() && !request.scope.filter.nodes.is_empty() {
                self.add_request(&request, by);
            } else if self.setup.clock.now() >= until {
                let why = format!("nothing shows that {by} may change the Nodes {unmarked}");
                self.record(Event::RequestRefused { request: request.id, by, why });
            } else if let Some(writer) = self.writer_mut() {
                writer.partner_requests.push(PartnerRequest { request, by, until });
                self.wake_by(until);
            }
        }
    }

    /// A driver that took the roll only for requests stops when it has nothing more to do for them.
    pub(super) fn has_served_requests(&self) -> bool {
        self.own_request.is_none()
            && self.writer().is_some_and(|writer| {
                writer.partner_requests.is_empty() && writer.in_flight.is_empty()
            })
            && self
                .unfinished()
                .is_some_and(|roll| roll.driver_settings.requests_only && !roll.has_open_request())
    }
}
