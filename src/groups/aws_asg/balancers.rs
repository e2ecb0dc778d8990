//! Reads the health of a group's load balancer targets, and registers and deregisters machines.

use std::collections::BTreeMap;

use aws_sdk_elasticloadbalancing::types::Instance;
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealthDescription};
use jiff::SignedDuration;

use super::groups::balancers_of;
use crate::cloud::aws::{
    clients::Clients,
    faults::{reading, writing},
};
use crate::fleet::{Balancer, BalancerHealth, CloudGroupId, Fault, InstanceId, TargetState};

pub async fn read(clients: &Clients, group: &CloudGroupId) -> Result<Vec<BalancerHealth>, Fault> {
    let request =
        clients.read.groups.describe_auto_scaling_groups().auto_scaling_group_names(group.as_ref());
    let reply = request.send().await.map_err(reading("autoscaling:DescribeAutoScalingGroups"))?;
    let mut all = Vec::new();
    for balancer in reply.auto_scaling_groups().iter().flat_map(balancers_of) {
        let (targets, seconds) = match &balancer {
            Balancer::Classic(name) => classic(clients, name).await?,
            Balancer::TargetGroup(arn) => target_group(clients, arn).await?,
        };
        all.push(BalancerHealth {
            balancer,
            targets,
            draining_time: seconds.map(SignedDuration::from_secs),
        });
    }
    Ok(all)
}

type Targets = (BTreeMap<InstanceId, TargetState>, Option<i64>);

async fn classic(clients: &Clients, name: &str) -> Result<Targets, Fault> {
    let client = &clients.read.classic;
    let reply = client.describe_instance_health().load_balancer_name(name).send().await;
    let reply = reply.map_err(reading("elasticloadbalancing:DescribeInstanceHealth"))?;
    let targets = reply.instance_states().iter().filter_map(|each| {
        let description = each.description().unwrap_or_default();
        let state = match each.state() {
            _ if description.contains("not currently registered") => return None,
            _ if description.contains("deregistration currently in progress") => {
                TargetState::Draining
            }
            Some("InService") => TargetState::Healthy,
            _ => TargetState::Unhealthy,
        };
        Some((each.instance_id()?.into(), state))
    });
    let attributes =
        client.describe_load_balancer_attributes().load_balancer_name(name).send().await.ok();
    let draining = attributes.and_then(|reply| reply.load_balancer_attributes?.connection_draining);
    Ok((
        targets.collect(),
        draining
            .and_then(|each| if each.enabled() { each.timeout().map(i64::from) } else { Some(0) }),
    ))
}

async fn target_health(
    clients: &Clients,
    arn: &str,
) -> Result<Vec<TargetHealthDescription>, Fault> {
    let reply = clients.read.elb.describe_target_health().target_group_arn(arn).send().await;
    Ok(reply
        .map_err(reading("elasticloadbalancing:DescribeTargetHealth"))?
        .target_health_descriptions
        .unwrap_or_default())
}

async fn target_group(clients: &Clients, arn: &str) -> Result<Targets, Fault> {
    let targets = target_health(clients, arn).await?.into_iter().filter_map(|each| {
        let state = match each.target_health()?.state()?.as_str() {
            "unused" => return None,
            "draining" | "unhealthy.draining" => TargetState::Draining,
            // If health checks are turned off, a target is `unavailable` but still receives
            // traffic.
            "healthy" | "unavailable" => TargetState::Healthy,
            _ => TargetState::Unhealthy,
        };
        Some((each.target()?.id()?.into(), state))
    });
    let attributes =
        clients.read.elb.describe_target_group_attributes().target_group_arn(arn).send().await.ok();
    let mut attributes = attributes.iter().flat_map(|reply| reply.attributes());
    let delay = attributes.find(|each| each.key() == Some("deregistration_delay.timeout_seconds"));
    Ok((targets.collect(), delay.and_then(|each| each.value()?.parse().ok())))
}

pub async fn deregister(
    clients: &Clients,
    instance: &InstanceId,
    balancer: &Balancer,
) -> Result<(), Fault> {
    match balancer {
        Balancer::Classic(name) => {
            let request = clients
                .write
                .classic
                .deregister_instances_from_load_balancer()
                .load_balancer_name(name);
            let reply = request
                .instances(Instance::builder().instance_id(instance.as_ref()).build())
                .send()
                .await;
            reply
                .map(drop)
                .map_err(writing("elasticloadbalancing:DeregisterInstancesFromLoadBalancer"))
        }
        Balancer::TargetGroup(arn) => {
            // A target that was registered with its own port must be deregistered with that port.
            let all = target_health(clients, arn).await?.into_iter().filter_map(|each| each.target);
            let own: Vec<_> = all.filter(|target| target.id() == Some(instance.as_ref())).collect();
            if own.is_empty() {
                return Ok(());
            }
            let reply = clients
                .write
                .elb
                .deregister_targets()
                .target_group_arn(arn)
                .set_targets(Some(own))
                .send()
                .await;
            reply.map(drop).map_err(writing("elasticloadbalancing:DeregisterTargets"))
        }
    }
}

pub async fn register(
    clients: &Clients,
    instance: &InstanceId,
    balancer: &Balancer,
) -> Result<(), Fault> {
    match balancer {
        Balancer::Classic(name) => {
            let request = clients
                .write
                .classic
                .register_instances_with_load_balancer()
                .load_balancer_name(name);
            let reply = request
                .instances(Instance::builder().instance_id(instance.as_ref()).build())
                .send()
                .await;
            reply
                .map(drop)
                .map_err(writing("elasticloadbalancing:RegisterInstancesWithLoadBalancer"))
        }
        Balancer::TargetGroup(arn) => {
            let target = TargetDescription::builder().id(instance.as_ref()).build();
            let reply = clients
                .write
                .elb
                .register_targets()
                .target_group_arn(arn)
                .targets(target)
                .send()
                .await;
            reply.map(drop).map_err(writing("elasticloadbalancing:RegisterTargets"))
        }
    }
}
