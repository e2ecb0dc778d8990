//! Updating a machine in place: apply the scale set model, reimage the machine, wait for it to
//! boot, and return it to service.

use jiff::SignedDuration;

use super::{Evaluation, Flow, MachineRules, Wait, destroy::Destroy, record};
use crate::{
    fleet::{BootRecord, Drift, Instance, InstanceId},
    roll::{
        Cause, ClusterChange, Effect, Event, GroupRun, Outcome,
        state::{InPlaceState, Intent, WRITE_SHOWS_WITHIN},
    },
};

/// How long a reimaged machine's kubelet may take to report, after Azure has finished its work.
const BOOT_SHOWS_WITHIN: SignedDuration = SignedDuration::from_mins(2);

impl MachineRules<'_> {
    pub(super) fn reimage(&self, machine: &Instance, reimage: &InPlaceState) -> Flow {
        let Self { eval, machine_run, .. } = *self;
        if reimage.is_done() {
            self.record_boot(false)?;
            let remedy = "Check the machine's boot diagnostics. Fix the model and retry, or abort.";
            let limit = eval.options().validation_timeout();
            let booted = self.await_boot(machine, reimage);
            return eval.limit(
                booted,
                machine_run.progress.since,
                limit,
                Cause::ReplacementLate,
                remedy,
            );
        }
        let instance = machine_run.id().clone();
        self.drain()?;
        self.record_boot(true)?;
        let proof = self.confirm_empty(machine)?;
        if !reimage.model_applied {
            return self.destroy(proof, Destroy::ApplyModel);
        }
        // Applying the model can restart the machine. So record the boot ID only now, just before
        // the reimage, to compare with the one after it.
        if let Some(node) = proof.node
            && reimage.boot_before.as_ref() != Some(&node.boot)
        {
            return record(Event::BootNoted { instance, boot: node.boot.clone() });
        }
        self.destroy(proof, Destroy::Reimage)
    }

    /// Writes the machine's boot record to the cluster. The record remains after the roll, so that
    /// a machine with the new model but its old disk is never mistaken for up to date.
    pub(super) fn record_boot(&self, awaits_reimage: bool) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let written =
            eval.roll.cluster_changes.boots_written.get(machine_run.id()).and_then(Option::as_ref);
        if written.is_some_and(|boot| boot.awaits_reimage == awaits_reimage) {
            return Ok(());
        }
        let record = match awaits_reimage {
            true => eval.cluster().boot_of(machine_run.id()).cloned().unwrap_or_default(),
            false => BootRecord {
                version: Some(group_rules.run.selection.spec.label.clone()),
                ..BootRecord::default()
            },
        };
        let (instance, record) =
            (machine_run.id().clone(), Some(BootRecord { awaits_reimage, ..record }));
        let change = ClusterChange::RecordBoot { instance: instance.clone(), record };
        eval.change_cluster([Effect::Cluster { instance, change }])
    }

    fn await_boot(&self, machine: &Instance, reimage: &InPlaceState) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let id = machine_run.id();
        if group_rules.run.selection.spec == group_rules.group.spec
            && let Drift::Outdated(reason) | Drift::Unknown(reason) = &machine.drift
        {
            return Wait::blocked(
                format!("{id} is not up to date after its reimage"),
                format!("{reason}."),
            )
            .hold(
                Cause::ReplacementOutdated,
                "Skip this machine or abort. Then run again with --strategy replace.",
            );
        }
        if eval.has_rebooted(id, reimage) == Some(false) {
            let detail = "Its Node still reports the boot ID from before the reimage.";
            return Wait::on(format!("{id} to boot again")).detail(detail).stay();
        }
        if group_rules.is_serving(machine) {
            return Ok(());
        }
        Wait::on(format!("{id} to become Ready on its new disk")).stay()
    }
}

impl Evaluation<'_> {
    /// Returns whether the Node reports a different boot ID than before the reimage. Returns `None`
    /// if there is no Node, or no earlier boot ID.
    pub(super) fn has_rebooted(
        &self,
        instance: &InstanceId,
        reimage: &InPlaceState,
    ) -> Option<bool> {
        let node = self.cluster().node_of(instance)?;
        Some(*reimage.boot_before.as_ref()? != node.boot)
    }

    /// Decides whether a reimage whose reply was lost took place. Only a new boot ID proves that.
    /// Without one the reimage is repeated, which is safe because the Node is still cordoned and
    /// empty.
    pub(super) fn judge_lost_reimage(
        &self,
        run: &GroupRun,
        instance: &InstanceId,
        seq: u64,
        intent: &Intent,
    ) -> Flow {
        let reimage = run.machine_run(instance).and_then(|machine_run| machine_run.in_place());
        let until = intent.doubted.unwrap_or(intent.at).max(run.waits_from) + BOOT_SHOWS_WITHIN;
        let sent_by = intent.doubted.unwrap_or(intent.at) + WRITE_SHOWS_WITHIN;
        let outcome = match reimage.and_then(|reimage| self.has_rebooted(instance, reimage)) {
            Some(true) => Outcome::Done,
            Some(false) if self.now < until => {
                let headline = format!("{instance} to boot again, which would confirm its reimage");
                return Wait::on(headline).until(until).stay();
            }
            None if self.now < sent_by => {
                return Wait::on(format!("the call to {} to expire", intent.effect))
                    .until(sent_by)
                    .stay();
            }
            _ => Outcome::NotDone,
        };
        record(Event::WriteEnded { intent: seq, outcome })
    }
}
