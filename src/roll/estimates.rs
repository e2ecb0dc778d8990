//! Learning how long stages take, and estimating the rest of a roll from that.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{
    DriverSettings, GroupSelection, MachineRun, Mode, Options, Roll, Slot, Stage, Strategy,
    stage_durations::Timings,
};

/// How many of the most recent machine runs are used for the estimate.
const REMEMBERED: usize = 9;

impl Timings {
    pub fn is_measured(&self) -> bool {
        !self.0.is_empty()
    }

    /// Stores the median duration of each stage, so that one hold or pause does not distort the
    /// estimate.
    fn learn<'a>(&mut self, machine_runs: impl DoubleEndedIterator<Item = &'a MachineRun>) {
        let mut samples = BTreeMap::<_, Vec<_>>::new();
        for machine_run in machine_runs
            .rev()
            .filter(|machine_run| {
                machine_run.gone_at().is_some()
                    && machine_run.is_done()
                    && !machine_run.removes_surge
            })
            .take(REMEMBERED)
        {
            for span in &machine_run.progress.spans {
                let soaked = if span.stage == Stage::Drain {
                    machine_run.soak.lasted.unwrap_or_default()
                } else {
                    SignedDuration::ZERO
                };
                samples
                    .entry(span.stage)
                    .or_default()
                    .extend(span.to.map(|to| to.duration_since(span.from) - soaked));
            }
        }
        for (stage, mut times) in samples {
            times.sort();
            self.0.extend(times.get(times.len() / 2).map(|median| (stage, *median)));
        }
    }

    fn of_stages(
        &self,
        stages: &[Stage],
        launches_later: bool,
        options: &Options,
    ) -> SignedDuration {
        let time = |stage: &Stage| {
            let eighths = match stage {
                Stage::Surge => 4,
                Stage::Validate if launches_later => 5,
                Stage::Drain => 2,
                _ => 1,
            };
            let soak = if *stage == Stage::Drain { options.soak() } else { SignedDuration::ZERO };
            soak + self.0.get(stage).copied().unwrap_or(options.node_estimate() / 8 * eighths)
        };
        stages.iter().map(time).sum()
    }

    /// The time to replace one machine, by the slowest method that its group allows. For a
    /// delegated group, the time to upgrade the whole group.
    pub fn per_machine(
        &self,
        selection: &GroupSelection,
        driver_settings: &DriverSettings,
    ) -> SignedDuration {
        if selection.is_delegated() {
            return selection.delegation.time_per_machine * selection.size as i32;
        }
        if selection.is_drain() {
            return self.of_stages(&[Stage::Drain], false, &driver_settings.options);
        }
        let stages = [Stage::Surge, Stage::Drain, Stage::Replace, Stage::Validate];
        let allowance = selection.allowance(driver_settings);
        let surged =
            (allowance.surge > 0).then(|| self.of_stages(&stages, false, &driver_settings.options));
        let unsurged = (allowance.unavailable > 0 || allowance.surge == 0)
            .then(|| self.of_stages(&stages[1..], true, &driver_settings.options));
        surged.max(unsurged).unwrap_or_default()
    }

    /// The time that the remaining stages of a machine run need. It is capped at `per_machine`,
    /// because that estimate was used to decide that the run fits in the window.
    pub fn of_rest(
        &self,
        machine_run: &MachineRun,
        selection: &GroupSelection,
        driver_settings: &DriverSettings,
    ) -> SignedDuration {
        let whole = self.per_machine(selection, driver_settings);
        let rest = || {
            self.of_stages(
                &machine_run.progress.stages[machine_run.progress.spans.len()..],
                machine_run.slot == Slot::Unavailable,
                &driver_settings.options,
            )
        };
        if machine_run.is_delegated() { whole } else { rest().min(whole) }
    }

    /// The time to replace `machines` machines of a group. The canary is replaced alone, and the
    /// others in parallel as far as the settings allow. In Auto mode, a Surge stage runs beside the
    /// Validate stage before it.
    pub fn of_group(
        &self,
        selection: &GroupSelection,
        machines: usize,
        driver_settings: &DriverSettings,
    ) -> SignedDuration {
        let allowance = selection.allowance(driver_settings);
        let abreast = if driver_settings.one_at_a_time {
            1
        } else {
            allowance.surge.saturating_add(allowance.unavailable).max(1)
        };
        let turns = match machines {
            _ if selection.is_delegated() => 1,
            0 => 0,
            more => 1 + (more - 1).div_ceil(abreast as usize),
        };
        let options = &driver_settings.options;
        let surges_early = driver_settings.mode == Mode::Auto
            && !driver_settings.one_at_a_time
            && allowance.unavailable == 0
            && options.strategy() != Strategy::Reimage
            && selection.command.is_none()
            && !selection.group.is_node_pool();
        let time = |stage| self.of_stages(&[stage], false, options);
        let overlaps = if surges_early { turns.saturating_sub(1) } else { 0 };
        self.per_machine(selection, driver_settings).saturating_mul(turns as i32)
            - time(Stage::Surge).min(time(Stage::Validate)).saturating_mul(overlaps as i32)
    }
}

impl Roll {
    /// The timings of earlier rolls, updated with what this roll has measured.
    pub fn timings(&self) -> Timings {
        let mut timings = self.baseline.timings.clone();
        timings.learn(self.groups.iter().flat_map(|run| run.closed()));
        timings
    }
}
