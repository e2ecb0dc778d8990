//! The forecast's checks of a whole group: quota for the surge, permissions, and whether a rollback
//! is possible.

use std::collections::BTreeMap;

use super::{Finding, Kind, Severity};
use crate::{
    fleet::{ClusterView, Drift, Group, Origin, Quotas, Rollback, count},
    program,
    roll::{DriverSettings, GroupSelection, selection::is_serving},
};

pub fn findings(
    part: &GroupSelection,
    group: &Group,
    cluster: &ClusterView,
    driver_settings: &DriverSettings,
    quotas: Option<&Quotas>,
) -> Vec<Finding> {
    let (name, growing) = (&group.name, &part.growing().name);
    let surge = part.allowance(driver_settings).surge.min(part.machines.len() as u32);
    let mut findings = Vec::new();
    if !part.is_delegated() && surge > 0 {
        if group.capabilities.has_limits()
            && part.sibling.is_none()
            && group.target + surge > group.max
        {
            let message = format!(
                "The maximum size of {name} will be raised from {} for the surge, and restored afterwards.",
                group.max
            );
            findings.push(Finding::note(Kind::Room, message));
        }
        let may_unbalance = group.rebalances_zones() && group.overfull_zone().is_none();
        findings.extend(may_unbalance.then(|| {
            Finding::note(
                Kind::Room,
                format!(
                    "If the roll leaves the zones of {name} uneven, it replaces one more machine."
                ),
            )
        }));
        findings
            .extend(quotas.iter().flat_map(|quotas| &quotas.quotas).map(|quota| match &quota.left {
            Ok((fit, figures)) if *fit < surge => {
                let less = match fit {
                        0 if part.sibling.is_some() => "A hand-over always surges.".to_owned(),
                        0 => format!(
                        "With --max-surge 0, the group has one fewer than its {} during each replacement.",
                        count(group.target as usize, "machine")
                    ),
                    _ => format!("--max-surge {fit} would fit."),
                };
                let message = format!(
                    "{growing} has {} for {fit} more, but the surge needs {surge}: {figures}. {less}",
                    quota.what
                );
                Finding {
                    fix: Some(format!("{} roll --max-surge {fit}", program::name())),
                    ..Finding::blocker(Kind::Room, message)
                }
            }
            Ok((fit, figures)) => Finding::note(
                Kind::Room,
                format!("{growing} has {} for {fit} more: {figures}.", quota.what),
            ),
            Err(why) => Finding::not_checked(
                Kind::Room,
                format!("rollcage cannot tell whether {growing} has enough {} to surge: {why}.", quota.what),
            ),
        }));
    }
    if let Some(fault) =
        group.manager_unknown.as_ref().filter(|_| !driver_settings.options.allow_managed())
    {
        let message = format!(
            "rollcage cannot read whether another controller is rolling {name}: {fault}. The roll will wait for that read, and then hold. Pass --allow-managed to continue without it."
        );
        findings.push(Finding::warning(Kind::Permission, message));
    }
    findings.extend(quotas.iter().flat_map(|quotas| &quotas.hazards).map(|hazard| match hazard {
        Ok(warning) => Finding::warning(Kind::ScaleIn, warning.clone()),
        Err(what) => Finding::not_checked(Kind::ScaleIn, format!("rollcage cannot read {what}.")),
    }));
    findings.extend(quotas.and_then(|it| it.refusal.as_ref()).map(|answer| {
        Finding::blocker(
            Kind::Permission,
            format!(
                "rollcage cannot launch a surge machine in {name}. A dry run was refused: {answer}"
            ),
        )
    }));
    match quotas.map(|quotas| quotas.denied.as_deref()) {
        Some(None) => findings.push(Finding::not_checked(
            Kind::Permission,
            format!("rollcage cannot check in advance whether this login may change {name}."),
        )),
        Some(Some(denied @ [_, ..])) => findings.push(Finding::blocker(
            Kind::Permission,
            format!("This login lacks {} on {name}.", denied.join(", ")),
        )),
        _ => {}
    }
    findings.extend(
        rollback(group, cluster, driver_settings).filter(|_| !part.is_delegated()).map(
            |(origin, words)| {
                let severity = if origin.rollback == Rollback::Deleted {
                    Severity::Warning
                } else {
                    Severity::Note
                };
                Finding::new(severity, Kind::WayBack, words)
            },
        ),
    );
    findings.into_iter().map(|finding| finding.in_group(name)).collect()
}

/// Returns the rollback target and a sentence about it. The target is the spec that most of the
/// healthy old machines run. The group's version history is not used, because its previous version
/// could be broken too.
pub fn rollback<'a>(
    group: &'a Group,
    cluster: &ClusterView,
    driver_settings: &DriverSettings,
) -> Option<(&'a Origin, String)> {
    let healthy = group.members().filter(|each| {
        each.drift != Drift::UpToDate && is_serving(group, each, cluster, driver_settings)
    });
    let mut tally = BTreeMap::new();
    for origin in healthy.filter_map(|each| each.origin.as_ref()) {
        tally.entry(&origin.label).or_insert((0, origin)).0 += 1;
    }
    let (_, origin) = tally.into_values().max_by_key(|(machines, _)| *machines)?;
    let how = match origin.rollback {
        Rollback::Possible(..) => {
            "That version still exists, so rollcage can roll the group back to it. After a rollback, revert the change in kOps or Terraform too"
        }
        Rollback::Deleted => "That version has been deleted, so no rollback is possible",
        Rollback::OnlyByOwner => {
            "To roll back, restore that version with the tool that manages the group"
        }
    };
    Some((origin, format!("The healthy machines of {} run {}. {how}.", group.name, origin.label)))
}
