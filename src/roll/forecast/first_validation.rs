//! Finds what would stop the validation that runs before each group.

use super::{Finding, Kind, eviction::kubectl};
use crate::{
    fleet::{ClusterView, Fleet, Role},
    roll::{DriverSettings, Failure, FailureKind, Selection, validate},
};

pub fn findings(
    selection: &Selection,
    fleet: &Fleet,
    cluster: &ClusterView,
    driver_settings: &DriverSettings,
) -> Vec<Finding> {
    let validated =
        || selection.groups.iter().filter(|part| part.role != Role::Bastion && !part.is_drain());
    if driver_settings.cloud_only || validated().next().is_none() {
        return Vec::new();
    }
    let blocks = |failure: &Failure| {
        let mut failing = selection.machines().filter(|each| each.unhealthy);
        let is_replaced_first =
            failing.any(|each| failure.instance.as_ref() == Some(&each.instance));
        !is_replaced_first
            && !failure.is_of_a_launch(fleet)
            && failure.group_id.as_ref().is_none_or(|id| {
                fleet.control_plane().any(|group| group.id == *id)
                    || validated().any(|part| part.includes(id) && !part.is_delegated())
            })
    };
    let finding = |failure: Failure| {
        let pod = failure.name.split_once('/').filter(|_| failure.kind == FailureKind::Pod);
        let fix = pod.and_then(|(namespace, name)| kubectl(namespace, &["describe", "pod", name]));
        let waits = format!(
            "The cluster does not validate: {failure}. The roll waits for that, up to the validation timeout"
        );
        match driver_settings.options.fail_on_validate_error() {
            true => Finding::blocker(Kind::Validation, format!("{waits}, and then holds.")),
            false => Finding::warning(Kind::Validation, format!("{waits}.")),
        }
        .fix(fix)
    };
    validate(fleet, cluster).into_iter().filter(blocks).map(finding).collect()
}
