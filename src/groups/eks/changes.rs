//! The writes to EKS. Each starts an update, which is then polled.

use aws_sdk_eks::types::{
    ErrorDetail, LaunchTemplateSpecification, NodegroupScalingConfig, Update, UpdateStatus,
};
use jiff::SignedDuration;

use crate::{
    cloud::aws::{
        clients::Clients,
        faults::{reading, writing},
    },
    fleet::{
        CloudGroupId, ClusterName, Fault, FaultKind, Operation, OperationEnd, Poll, PollStyle,
    },
    groups::aws_asg::read_size,
    roll::{Change, GroupChange, Limit},
};

/// EKS's own figure for the desired size. It lags behind the Auto Scaling group's.
pub async fn recorded_size(
    clients: &Clients,
    cluster: &ClusterName,
    name: &str,
) -> Result<Option<u32>, Fault> {
    let request =
        clients.read.eks.describe_nodegroup().cluster_name(cluster.as_ref()).nodegroup_name(name);
    let found = request.send().await.map_err(reading("eks:DescribeNodegroup"))?.nodegroup;
    Ok(found.and_then(|it| it.scaling_config?.desired_size).map(i32::unsigned_abs))
}

/// `name` is the node group's name in EKS, and `id` that of its Auto Scaling group.
pub async fn make(
    clients: &Clients,
    cluster: &ClusterName,
    name: &str,
    id: &CloudGroupId,
    change: &GroupChange,
) -> Result<Change, Fault> {
    let eks = &clients.write.eks;
    let update = if let GroupChange::UpdateNodeGroup { to, token, force } = change {
        let template = to.template.as_ref().map(|(id, version)| {
            LaunchTemplateSpecification::builder().id(id).version(version.to_string()).build()
        });
        // With no `version`, EKS may move the group to the control plane's.
        let (version, release) = to.release.clone().unzip();
        let request = eks
            .update_nodegroup_version()
            .cluster_name(cluster.as_ref())
            .nodegroup_name(name)
            .set_version(version.map(String::from))
            .set_release_version(release)
            .set_launch_template(template)
            .force(*force)
            .client_request_token(token);
        request.send().await.map_err(writing("eks:UpdateNodegroupVersion"))?.update
    } else {
        let recorded = recorded_size(clients, cluster, name).await?;
        let sizes = sizes(clients, id, change.plain(), recorded).await?;
        let request = eks
            .update_nodegroup_config()
            .cluster_name(cluster.as_ref())
            .nodegroup_name(name)
            .scaling_config(sizes);
        request.send().await.map_err(writing("eks:UpdateNodegroupConfig"))?.update
    };
    let update = update
        .and_then(|it| it.id)
        .ok_or_else(|| Fault::new(FaultKind::LostReply, "EKS named no update in its reply"))?;
    Ok(Change::Begun(Operation {
        url: format!("{name}/{update}"),
        style: PollStyle::Status,
        retry_after: SignedDuration::from_millis(500),
    }))
}

async fn sizes(
    clients: &Clients,
    id: &CloudGroupId,
    change: &GroupChange,
    recorded: Option<u32>,
) -> Result<NodegroupScalingConfig, Fault> {
    let present = read_size(clients, id.as_ref()).await?;
    change.check(&present)?;
    let (sizes, size) =
        (NodegroupScalingConfig::builder(), |size: u32| i32::try_from(size).unwrap_or(i32::MAX));
    // EKS checks a new limit against its own figure, and may apply that figure with it. So a stale one is corrected.
    let sizes =
        sizes.set_desired_size((recorded != Some(present.target)).then(|| size(present.target)));
    let sizes = match *change {
        // EKS would choose the machines to remove for a lower size, and ignore PDBs.
        GroupChange::Resize { from, to } if to > from => sizes.desired_size(size(to)),
        GroupChange::SetLimit { limit: Limit::Min, to, .. } => sizes.min_size(size(to)),
        GroupChange::SetLimit { limit: Limit::Max, to, .. } => sizes.max_size(size(to)),
        _ => return Err(Fault::new(FaultKind::Rejected, "EKS has no safe call for this change")),
    };
    Ok(sizes.build())
}

pub async fn poll(
    clients: &Clients,
    cluster: &ClusterName,
    operation: &Operation,
) -> Result<Poll, Fault> {
    let (name, id) = operation.url.split_once('/').unwrap_or_default();
    let request = clients
        .read
        .eks
        .describe_update()
        .name(cluster.as_ref())
        .nodegroup_name(name)
        .update_id(id);
    let failed =
        |why: String| Poll::Ended(OperationEnd::Failed(Fault::new(FaultKind::Rejected, why)));
    let update = match request.send().await.map_err(reading("eks:DescribeUpdate")) {
        // A person must look before another update is started.
        Err(fault) if fault.kind == FaultKind::NotFound => return Ok(failed(fault.message)),
        reply => reply?.update,
    };
    Ok(match update.as_ref().and_then(Update::status) {
        Some(UpdateStatus::Successful) => Poll::Ended(OperationEnd::Succeeded),
        Some(status @ (UpdateStatus::Failed | UpdateStatus::Cancelled)) => {
            let errors: Vec<_> = update.iter().flat_map(Update::errors).map(describe).collect();
            failed(match errors.is_empty() {
                true => format!("The update {id} is {status}."),
                false => errors.join(" "),
            })
        }
        _ => Poll::Running(operation.clone()),
    })
}

fn describe(error: &ErrorDetail) -> String {
    let code = error.error_code().map_or("Unknown", |code| code.as_str());
    let message = error.error_message().unwrap_or_default().trim_end_matches('.');
    match error.resource_ids() {
        [] => format!("{code}: {message}."),
        ids => format!("{code}: {message} ({}).", ids.join(", ")),
    }
}
