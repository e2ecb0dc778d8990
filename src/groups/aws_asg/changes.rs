//! Makes the AWS call for each `GroupChange`.

use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateSpecification};
use aws_sdk_ec2::types::Tag;

use super::{
    balancers,
    describe::{machines_matching, one_group},
    groups::read_size,
    instances::{is_terminating, tag},
};
use crate::{
    cloud::aws::{
        clients::Clients,
        faults::{reading, writing},
        listing::all_groups,
        tags::DETACHED,
    },
    fleet::{CloudGroupId, Fault, FaultKind, InstanceId, Template},
    roll::{Change, GroupChange, Limit, Removal},
};

pub async fn make(
    clients: &Clients,
    group: &CloudGroupId,
    change: &GroupChange,
) -> Result<Change, Fault> {
    let (groups, name) = (&clients.write.groups, group.as_ref());
    // AWS has no conditional write, so check the size first. If someone changes it between this
    // read and the write, the rules detect that later.
    if change.depends_on_size() {
        change.check(&read_size(clients, name).await?)?;
    }
    let size = |size: &u32| i32::try_from(*size).unwrap_or(i32::MAX);
    match change {
        GroupChange::Resize { to, .. } => {
            let request = groups
                .set_desired_capacity()
                .auto_scaling_group_name(name)
                .desired_capacity(size(to));
            request
                .honor_cooldown(false)
                .send()
                .await
                .map_err(writing("autoscaling:SetDesiredCapacity"))?;
        }
        GroupChange::SetLimit { limit, to, .. } => {
            let request = groups.update_auto_scaling_group().auto_scaling_group_name(name);
            let request = if *limit == Limit::Max {
                request.max_size(size(to))
            } else {
                request.min_size(size(to))
            };
            request.send().await.map_err(writing("autoscaling:UpdateAutoScalingGroup"))?;
        }
        GroupChange::Terminate { instance, removal: Removal::Direct } => {
            let request = clients.write.ec2.terminate_instances().instance_ids(instance.as_ref());
            request.send().await.map_err(writing("ec2:TerminateInstances"))?;
        }
        GroupChange::Terminate { instance, removal } => {
            let request =
                groups.terminate_instance_in_auto_scaling_group().instance_id(instance.as_ref());
            let request = request
                .should_decrement_desired_capacity(matches!(removal, Removal::Shrink { .. }));
            request
                .send()
                .await
                .map_err(writing("autoscaling:TerminateInstanceInAutoScalingGroup"))?;
        }
        GroupChange::Detach { instance } => detach(clients, name, instance).await?,
        GroupChange::Attach { instance, .. } => {
            let request = groups
                .attach_instances()
                .auto_scaling_group_name(name)
                .instance_ids(instance.as_ref());
            request.send().await.map_err(writing("autoscaling:AttachInstances"))?;
            untag(clients, instance).await;
        }
        GroupChange::Suspend { process } => {
            let request = groups
                .suspend_processes()
                .auto_scaling_group_name(name)
                .scaling_processes(process.name());
            request.send().await.map_err(writing("autoscaling:SuspendProcesses"))?;
        }
        GroupChange::Resume { process } => {
            let request = groups
                .resume_processes()
                .auto_scaling_group_name(name)
                .scaling_processes(process.name());
            request.send().await.map_err(writing("autoscaling:ResumeProcesses"))?;
        }
        GroupChange::Deregister { instance, balancer } => {
            balancers::deregister(clients, instance, balancer).await?
        }
        GroupChange::Register { instance, balancer } => {
            balancers::register(clients, instance, balancer).await?
        }
        GroupChange::ApplyModel { .. }
        | GroupChange::Reimage { .. }
        | GroupChange::UpgradePool { .. }
        | GroupChange::CreateMachine { .. }
        | GroupChange::RunCommand(_)
        | GroupChange::Unfence { .. }
        | GroupChange::UpdateNodeGroup { .. }
        | GroupChange::ThroughEks { .. }
        | GroupChange::AbortPool => {
            return Err(Fault::new(
                FaultKind::Rejected,
                "an Auto Scaling group does not support this change",
            ));
        }
        GroupChange::PointAt { template, version } => {
            point_at(clients, name, template, *version).await?
        }
        GroupChange::DeleteGroup => {
            let request =
                groups.delete_auto_scaling_group().auto_scaling_group_name(name).force_delete(true);
            request.send().await.map_err(writing("autoscaling:DeleteAutoScalingGroup"))?;
        }
        GroupChange::DeleteTemplate { template } => {
            return delete_template(clients, name, template).await;
        }
    }
    Ok(Change::Made)
}

async fn point_at(
    clients: &Clients,
    group: &str,
    template: &Template,
    version: Option<i64>,
) -> Result<(), Fault> {
    let request = clients.write.groups.update_auto_scaling_group().auto_scaling_group_name(group);
    let request = match template {
        Template::LaunchConfiguration(name) => request.launch_configuration_name(name),
        Template::LaunchTemplate(id) => {
            let source = LaunchTemplateSpecification::builder()
                .launch_template_id(id)
                .set_version(version.map(|n| n.to_string()))
                .build();
            // If the group has a mixed instances policy, set the template inside the policy.
            // Setting it on the group would remove the policy.
            match one_group(clients, group).await?.mixed_instances_policy {
                Some(mut policy) => {
                    policy.launch_template.iter_mut().for_each(|mixed| {
                        mixed.launch_template_specification = Some(source.clone())
                    });
                    request.mixed_instances_policy(policy)
                }
                None => request.launch_template(source),
            }
        }
    };
    request.send().await.map(drop).map_err(writing("autoscaling:UpdateAutoScalingGroup"))
}

/// Tags the machine and then detaches it. The tag must come first, because it is the only way to
/// find a detached machine again.
async fn detach(clients: &Clients, group: &str, instance: &InstanceId) -> Result<(), Fault> {
    clients
        .write
        .ec2
        .create_tags()
        .resources(instance.as_ref())
        .tags(Tag::builder().key(DETACHED).value(group).build())
        .send()
        .await
        .map_err(reading("ec2:CreateTags"))?;
    let request = clients
        .write
        .groups
        .detach_instances()
        .auto_scaling_group_name(group)
        .instance_ids(instance.as_ref());
    let reply = request.should_decrement_desired_capacity(false).send().await;
    match reply.map_err(writing("autoscaling:DetachInstances")) {
        Err(fault) if fault.message.contains("is not part of") => {
            Err(Fault { kind: FaultKind::LostReply, ..fault })
        }
        Err(fault) if fault.kind != FaultKind::LostReply => {
            untag(clients, instance).await;
            Err(fault)
        }
        other => other.map(drop),
    }
}

/// Removes the `DETACHED` tag. A failure is only logged, because the tag has no effect on a machine
/// that is in its group.
async fn untag(clients: &Clients, instance: &InstanceId) {
    let request = clients
        .write
        .ec2
        .delete_tags()
        .resources(instance.as_ref())
        .tags(Tag::builder().key(DETACHED).build());
    if let Err(fault) = request.send().await.map_err(writing("ec2:DeleteTags")) {
        tracing::warn!(%instance, %fault, "could not remove the tag kops.k8s.io/detached-from-asg");
    }
}

async fn delete_template(
    clients: &Clients,
    deleted_group: &str,
    template: &Template,
) -> Result<Change, Fault> {
    let groups = all_groups(clients).await?;
    let mut others =
        groups.iter().filter(|group| group.auto_scaling_group_name() != Some(deleted_group));
    let result = match template {
        Template::LaunchTemplate(id) => {
            let machines =
                machines_matching(clients, "tag:aws:ec2launchtemplate:id", vec![id.clone()])
                    .await?;
            let runs_for_another = machines.values().any(|machine| {
                !is_terminating(machine)
                    && tag(machine, "aws:autoscaling:groupName") != Some(deleted_group)
            });
            if runs_for_another || others.any(|group| launches_from(group, id)) {
                return Ok(Change::NotNeeded);
            }
            let request = clients.write.ec2.delete_launch_template().launch_template_id(id);
            request.send().await.map(drop).map_err(writing("ec2:DeleteLaunchTemplate"))
        }
        Template::LaunchConfiguration(name) => {
            if others.any(|group| group.launch_configuration_name() == Some(name)) {
                return Ok(Change::NotNeeded);
            }
            let request =
                clients.write.groups.delete_launch_configuration().launch_configuration_name(name);
            request.send().await.map(drop).map_err(writing("autoscaling:DeleteLaunchConfiguration"))
        }
    };
    match result {
        Err(Fault { kind: FaultKind::NotFound, .. }) => Ok(Change::NotNeeded),
        other => other.map(|()| Change::Made),
    }
}

fn launches_from(group: &AutoScalingGroup, template: &str) -> bool {
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let overrides = mixed
        .iter()
        .flat_map(|mixed| mixed.overrides())
        .map(|each| each.launch_template_specification());
    let base =
        [group.launch_template(), mixed.and_then(|mixed| mixed.launch_template_specification())];
    base.into_iter()
        .chain(overrides)
        .flatten()
        .any(|spec| spec.launch_template_id() == Some(template))
}
