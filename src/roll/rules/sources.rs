//! Checking that the data for a decision is complete, recent and free of read errors.

use jiff::{SignedDuration, Timestamp};

use super::{
    Evaluation, FLEET_USABLE_FOR, FRESH, Flow, GroupRules, NextAction, ReadRequest, Wait, need,
};
use crate::{
    fleet::{BackendId, Fleet, LABEL_GROUPS, Node, Reading, Source, SourceError},
    roll::{Cause, GroupRun},
};

/// How long a refusal must last before the roll holds. Logins and permissions often recover within
/// moments: a credential helper is restarted, or a new API server loads its RBAC rules.
const REFUSALS_PASS_WITHIN: SignedDuration = SignedDuration::from_secs(30);

impl<'a> Evaluation<'a> {
    /// Nothing is decided while the cluster's data is failing or incomplete, or while no backend
    /// can be used. If only some backends fail, `group_read` stops the groups that need them.
    pub(super) fn current_fleet(&self) -> Flow<&'a Fleet> {
        let world = self.world;
        let is_failing =
            |backend: &BackendId| world.source_errors.contains_key(&Source::Groups(*backend));
        self.check_sources(world.backends().iter().all(is_failing))?;
        // The driver reads every backend that has not answered yet, without being asked.
        let Some(fleet) = &world.fleet else { return need(NextAction::Idle) };
        let mut healthy = world.backends().iter().filter(|backend| !is_failing(backend));
        match world.backends().is_empty()
            || healthy.clone().any(|backend| self.backend_read(*backend).is_ok())
        {
            true => Ok(fleet),
            false => need(healthy.next().map_or(NextAction::Idle, |backend| {
                NextAction::Read(ReadRequest::Groups(*backend))
            })),
        }
    }

    /// A drain needs only the cluster.
    pub(super) fn current_cluster(&self) -> Flow {
        self.check_sources(false)
    }

    fn check_sources(&self, all_backends_fail: bool) -> Flow {
        let world = self.world;
        let errors = world.source_errors.iter().filter(|(source, _)| match source {
            Source::Groups(_) => all_backends_fail,
            other => !other.is_on_demand(),
        });
        if let Some((source, error)) =
            errors.min_by_key(|(_, error)| error.fault.kind.is_transient())
        {
            return self.source_failed(*source, error, None);
        }
        if let Some(source) = world.unread.first() {
            return Wait::on(format!("{source} to load")).stay();
        }
        Ok(())
    }

    fn backend_read(&self, backend: BackendId) -> Flow<&'a Reading<BackendId>> {
        let source = Source::Groups(backend);
        match (self.world.source_errors.get(&source), self.world.group_reads.get(&backend)) {
            (Some(error), _) => self.source_failed(source, error, None),
            (_, Some(read)) if self.now.duration_since(read.began) <= FLEET_USABLE_FOR => Ok(read),
            _ => need(NextAction::Read(ReadRequest::Groups(backend))),
        }
    }

    /// The backends that have control-plane machines, or may have them but have not been read.
    fn control_plane_backends(&self, fleet: &Fleet) -> Vec<BackendId> {
        let is_listed = |node: &Node| {
            node.instance
                .as_ref()
                .is_some_and(|id| fleet.control_plane().any(|group| group.instance(id).is_some()))
        };
        let unread =
            fleet.unread.iter().filter(|_| !self.cluster().control_plane_nodes().all(is_listed));
        fleet
            .control_plane()
            .map(|group| group.backend)
            .chain(unread.map(|(backend, _)| *backend))
            .collect()
    }

    /// The last read of the group's backend. The control plane's backends must be usable as well,
    /// because its health is part of every group's validation.
    pub(super) fn group_read(&self, fleet: &Fleet, run: &GroupRun) -> Flow<&'a Reading<BackendId>> {
        let Some(backend) = self.world.backend_of(&run.selection.group) else {
            let why = match run.selection.group.backend.as_deref() {
                Some(key) if key == LABEL_GROUPS.key => {
                    "It is a label group, which these settings do not define.".to_owned()
                }
                Some(key) => format!(
                    "It belongs to the backend {key}, which this process is not connected to."
                ),
                None => "It is in a cloud that this process is not connected to.".to_owned(),
            };
            return Wait::blocked(format!("cannot read group {}", run.name()), why).hold(
                Cause::GroupUnfit,
                "Resume with the rollcage version and the settings that started this roll.",
            );
        };
        let read = self.backend_read(backend)?;
        for other in self.control_plane_backends(fleet) {
            self.backend_read(other)?;
        }
        Ok(read)
    }

    pub(super) fn patience_with_refusals(&self) -> SignedDuration {
        let timeout = Some(self.options().validation_timeout()).filter(|limit| !limit.is_zero());
        timeout.map_or(REFUSALS_PASS_WITHIN, |limit| limit.min(REFUSALS_PASS_WITHIN))
    }

    pub(super) fn source_failed<T>(
        &self,
        source: Source,
        problem: &SourceError,
        meanwhile: Option<ReadRequest>,
    ) -> Flow<T> {
        let kind = problem.fault.kind;
        let wait =
            Wait::blocked(format!("cannot use {source}: {}", kind.label()), &problem.fault.message);
        let lasting = problem.last >= problem.kind_since + self.patience_with_refusals();
        // Ignore failures from before the last retry, because the user may have logged in again
        // since.
        if !kind.is_transient() && lasting && problem.last > self.roll.clock_from {
            return wait.hold(Cause::CallFailed, kind.remedy());
        }
        // A source that is read on demand may have last been read long ago, so its error may be
        // old.
        let wait = if meanwhile.is_some() { wait.read_began(problem.last) } else { wait };
        let limit = self.options().validation_timeout();
        let flow = need(NextAction::Wait { wait, meanwhile });
        let cause = if kind.is_transient() { Cause::StaleData } else { Cause::CallFailed };
        self.limit(flow, problem.since, limit, cause, kind.remedy())
    }

    /// Returns the reading if it is recent and began after the record numbered `after`. Otherwise
    /// asks for a new read.
    pub(super) fn fresh<T>(
        &self,
        reading: Option<&'a Reading<T>>,
        after: u64,
        source: Source,
        read_request: ReadRequest,
    ) -> Flow<&'a Reading<T>> {
        match (reading, self.world.source_errors.get(&source)) {
            (_, Some(problem)) => self.source_failed(source, problem, Some(read_request)),
            (Some(reading), _)
                if reading.after >= after && self.now.duration_since(reading.at) < FRESH =>
            {
                Ok(reading)
            }
            _ => need(NextAction::Read(read_request)),
        }
    }

    /// Continues once the fleet and the watches show every change up to `time`. It also continues
    /// if the watches cannot be checked, so that a hold is not delayed for ever.
    pub(super) fn catch_up(&self, time: Timestamp) -> Flow {
        let is_healthy = |backend| !self.world.source_errors.contains_key(&Source::Groups(backend));
        if let Some(read) =
            self.world.group_reads.values().find(|read| read.began < time && is_healthy(read.value))
        {
            return need(NextAction::Read(ReadRequest::Groups(read.value)));
        }
        let has_watched = self.roll.driver_settings.cloud_only
            || self.world.source_errors.contains_key(&Source::Watches)
            || self.world.watches.as_ref().is_some_and(|proof| proof.began >= time);
        if has_watched { Ok(()) } else { need(NextAction::Read(ReadRequest::Watches)) }
    }
}

impl GroupRules<'_> {
    /// Continues once the group has been read just now, and after the record numbered `after`.
    pub(super) fn await_fresh_read(&self, after: u64) -> Flow {
        let backend = self.read.value;
        self.eval
            .fresh(Some(self.read), after, Source::Groups(backend), ReadRequest::Groups(backend))
            .map(drop)
    }

    /// Quorum also counts the control-plane machines of other backends, so they must have been
    /// read after the record numbered `after`.
    pub(super) fn await_other_control_plane_reads(&self, after: u64) -> Flow {
        for backend in self.eval.control_plane_backends(self.fleet) {
            if backend != self.read.value && self.eval.backend_read(backend)?.after < after {
                return need(NextAction::Read(ReadRequest::Groups(backend)));
            }
        }
        Ok(())
    }
}
