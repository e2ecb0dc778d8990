//! Converts a pod to what its page shows.

use k8s_openapi::api::core::v1 as core;

use super::pod_yaml;
use crate::fleet::{Container, ContainerEnd, ContainerState, PodDescription};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

fn end(state: &core::ContainerState) -> Option<ContainerEnd> {
    let end = state.terminated.as_ref()?;
    Some(ContainerEnd {
        reason: end.reason.clone().unwrap_or("Terminated".to_owned()),
        exit_code: end.exit_code,
        at: end.finished_at.as_ref().map(|time| time.0),
    })
}

fn state(status: &core::ContainerStatus) -> Option<ContainerState> {
    let state = status.state.as_ref()?;
    let running = state.running.as_ref().map(|it| ContainerState::Running {
        is_ready: status.ready,
        since: it.started_at.as_ref().map(|time| time.0),
    });
    let waiting = state.waiting.clone().map(|it| ContainerState::Waiting {
        reason: it.reason.unwrap_or("Waiting".to_owned()),
        message: it.message,
    });
    running.or(waiting).or(end(state).map(ContainerState::Ended))
}

pub fn of(pod: core::Pod) -> PodDescription {
    let yaml = pod_yaml::lines(&pod);
    let (meta, spec, status) =
        (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    let statuses = [
        &status.container_statuses,
        &status.init_container_statuses,
        &status.ephemeral_container_statuses,
    ];
    let regular = spec.containers.into_iter().map(|it| (it.name, it.image, false));
    let init = spec.init_containers.into_iter().flatten().map(|it| (it.name, it.image, true));
    let ephemeral =
        spec.ephemeral_containers.into_iter().flatten().map(|it| (it.name, it.image, false));
    let container = |(name, image, is_init): (String, Option<String>, bool)| {
        let status = statuses.into_iter().flatten().flatten().find(|it| it.name == name);
        Container {
            name,
            is_init,
            image: image.unwrap_or_default(),
            state: status.and_then(state).unwrap_or_default(),
            restarts: status.and_then(|it| it.restart_count.try_into().ok()).unwrap_or(0),
            last_end: status.and_then(|it| end(it.last_state.as_ref()?)),
        }
    };
    let mut containers: Vec<_> = regular.chain(init).chain(ephemeral).map(container).collect();
    let default = meta.annotations.as_ref().and_then(|all| all.get(DEFAULT_CONTAINER));
    containers.sort_by_key(|each| Some(&each.name) != default);
    let terminating = meta.deletion_timestamp.map(|_| "Terminating".to_owned());
    let phase: Vec<_> =
        [status.phase, terminating, status.reason, status.message].into_iter().flatten().collect();
    PodDescription {
        uid: meta.uid.unwrap_or_default().into(),
        node: spec.node_name.map(Into::into),
        phase: phase.join(", "),
        address: status.pod_ip,
        created: meta.creation_timestamp.map(|time| time.0),
        containers,
        yaml,
    }
}
