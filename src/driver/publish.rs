//! Making a snapshot from the driver's state.

use std::sync::Arc;

use super::{
    snapshot::{LeaseState, Preview, Snapshot},
    state::{ProcessRole, RollProcess},
};
use crate::{
    fleet::{BackendId, UpdateCriteria, group_statuses},
    roll::{ApprovalId, Offer, Selection, SelectionError, SelectionInputs, approvals, offers},
};

impl RollProcess {
    pub(super) fn preview(&self) -> Option<Result<Preview, SelectionError>> {
        let fleet = self.world.fleet.as_ref().filter(|_| self.world.unread.is_empty())?;
        let selection = Selection::make(SelectionInputs {
            fleet,
            cluster: &self.world.cluster,
            scope: &self.setup.scope,
            driver_settings: &self.setup.driver_settings,
            choice: &self.choice,
            now: self.setup.clock.now(),
            can_ask: self.setup.attended,
        });
        Some(selection.map(|mut selection| {
            selection.timings =
                self.journal.log.as_ref().map(|log| log.roll().timings()).unwrap_or_default();
            let specs = selection
                .groups
                .iter()
                .map(|group| (&group.spec.id, group.upgrade.as_ref().map(ToString::to_string)));
            let specs: Vec<_> = specs.collect();
            let mut selected: Vec<_> =
                selection.machines().map(|selected| &selected.instance).collect();
            selected.sort();
            Preview { id: ApprovalId::of((specs, selected, &self.choice)), selection }
        }))
    }

    pub(super) fn offers(&self) -> Vec<Offer> {
        let Some((roll, fleet)) = self.unfinished().zip(self.world.fleet.as_ref()) else {
            return Vec::new();
        };
        offers(roll, &self.screen.waits, fleet, &self.world.cluster, self.setup.clock.now())
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let now = self.setup.clock.now();
        if let Some(fleet) =
            self.world.fleet.as_ref().filter(|_| self.screen.group_statuses.is_none())
        {
            // Ignore `--force` once a roll has begun. Otherwise the new machines would be shown as
            // outdated.
            let asked = &self.unfinished().map_or(&self.setup.scope, |roll| &roll.scope).criteria;
            let criteria = UpdateCriteria {
                force: asked.force && !self.journal.has_seen_roll,
                ..asked.clone()
            };
            self.screen.group_statuses =
                Some(Arc::new(group_statuses(fleet, &self.world.cluster, &criteria)));
        }
        let preview = if self.unfinished().is_some() { None } else { self.preview() };
        let answers = self.answers(preview.iter().flatten().next());
        let unfinished = self.unfinished();
        let shown = self.journal.log.as_ref().filter(|_| self.journal.has_seen_roll);
        let holder =
            self.stored.lease.as_ref().and_then(|lease| Some((lease, lease.holder.clone()?)));
        let lease_state = match (&self.role, holder) {
            (ProcessRole::Claiming { .. }, _) => LeaseState::Claiming,
            (ProcessRole::Driving(writer), _) if writer.leaving.is_some() => LeaseState::Leaving,
            (ProcessRole::Driving(_), _) => LeaseState::Ours,
            (ProcessRole::Watching, Some((lease, holder)))
                if Some(lease.term) != self.stored.released_term =>
            {
                let timer = &self.following.lease;
                let silent_for = timer.has_run_out(now).then(|| timer.silence(now));
                LeaseState::Theirs { holder, since: timer.held_since().unwrap_or(now), silent_for }
            }
            (ProcessRole::Watching, _) => LeaseState::Vacant,
        };

        let read_at = |backend: &BackendId| {
            (*backend, self.world.group_reads.get(backend).map(|read| read.at))
        };
        Snapshot {
            location: self.setup.location.clone(),
            loaded: self.following.is_open
                && self.world.fleet.is_some()
                && self.world.unread.is_empty(),
            groups: self.screen.group_statuses.clone().unwrap_or_default(),
            data_time: self
                .world
                .group_reads
                .values()
                .map(|read| read.at)
                .chain(self.world.source_errors.values().map(|problem| problem.since))
                .min(),
            backends: self.world.backends().iter().map(read_at).collect(),
            unknown: self.world.unread.union(&self.world.cluster.unreadable).copied().collect(),
            source_errors: self
                .world
                .source_errors
                .iter()
                .map(|(source, problem)| (*source, problem.clone()))
                .collect(),
            roll: shown.map(|log| log.roll().clone()),
            preview,
            answers,
            usage: self.world.cluster.usage().clone(),
            settings_mistake: self.setup.settings_mistake.clone(),
            has_open_request: self.own_request.is_some(),
            driver_settings: unfinished
                .map_or(&self.setup.driver_settings, |roll| &roll.driver_settings)
                .clone(),
            own_mode: self.setup.driver_settings.mode,
            own_options: self.setup.driver_settings.options.clone(),
            approvals: unfinished
                .map(|roll| approvals(roll, &self.world.cluster))
                .unwrap_or_default(),
            waits: self.screen.waits.clone(),
            offers: self.offers(),
            forecast: self.screen.forecast.clone(),
            request_forecast: self.screen.request_forecast.clone(),
            missing_cloud: self.setup.backends.missing_cloud.clone(),
            remedy_flags: if self.has_driven {
                Vec::new()
            } else {
                self.remedy_flags().unwrap_or_default()
            },
            log: shown.map(|log| log.recent_lines().clone()).unwrap_or_default(),
            lease_state,
            plan_step: self.plan_step().cloned(),
            watchers: self.following.watchers.present(now),
            driver_with_webhook: self.driver_with_webhook(),
            control_request: self.writer().and_then(|writer| writer.control_request.clone()),
            refusal: self.refusal.clone(),
            notice: self.screen.notice.clone(),
            choice: self.choice.clone(),
            details: self.details(),
            is_first_run: self.journal.log.is_none(),
            read_only: self.setup.read_only,
            has_driven: self.has_driven,
            stopped: self.has_ended(),
        }
    }
}
