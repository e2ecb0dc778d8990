//! Checks whether a group can grow, using the vCPU quota and the free addresses in its subnets.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use aws_sdk_ec2::types as ec2;
use tokio::sync::Mutex;

use super::describe::{machines_matching, one_group};
use crate::cloud::aws::{clients::Clients, faults::reading};
use crate::fleet::{Fault, FaultKind, Group, Quota};

const KEPT_FOR: Duration = Duration::from_secs(10);
/// The code of each On-Demand vCPU quota, with the prefixes of the instance families that it
/// covers.
const QUOTAS: [(&[&str], &str); 4] = [
    (&["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"], "L-1216C47A"),
    (&["g", "gr", "vt"], "L-DB2E81BA"),
    (&["p"], "L-417A185B"),
    (&["x"], "L-7295265B"),
];

fn unknown(why: &str) -> Fault {
    Fault::new(FaultKind::NotFound, why)
}

/// Returns the code of the quota that a machine counts against. Returns `None` for a Spot machine,
/// and for a family that is not in `QUOTAS`.
fn quota_of(machine: &ec2::Instance) -> Option<&'static str> {
    let family = machine
        .instance_type()?
        .as_str()
        .split(|letter: char| !letter.is_ascii_alphabetic())
        .next()?;
    let quota = QUOTAS.iter().find(|(families, _)| families.contains(&family));
    quota.filter(|_| machine.instance_lifecycle().is_none()).map(|(_, code)| *code)
}

fn vcpus(machine: &ec2::Instance) -> Option<u32> {
    let options = machine.cpu_options()?;
    (options.core_count()? * options.threads_per_core()?).try_into().ok()
}

/// For each running machine in the account and region: its quota code and its number of vCPUs.
type Usage = BTreeMap<String, Option<(&'static str, u32)>>;

/// Caches the list of running machines briefly, so that a forecast reads it once for all groups.
#[derive(Default)]
pub struct RunningMachinesCache(Mutex<Option<(Instant, Arc<Usage>)>>);

impl RunningMachinesCache {
    async fn usage(&self, clients: &Clients) -> Result<Arc<Usage>, Fault> {
        let mut last = self.0.lock().await;
        if let Some((_, usage)) = last.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return Ok(usage.clone());
        }
        let running = machines_matching(
            clients,
            "instance-state-name",
            vec!["pending".to_owned(), "running".to_owned()],
        )
        .await?;
        let usage =
            running.into_iter().map(|(id, machine)| (id, quota_of(&machine).zip(vcpus(&machine))));
        Ok(last.insert((Instant::now(), Arc::new(usage.collect()))).1.clone())
    }
}

pub async fn quota(
    clients: &Clients,
    cache: &RunningMachinesCache,
    group: &Group,
) -> Result<(u32, String), Fault> {
    let running = cache.usage(clients).await?;
    let sample = group.members().filter_map(|each| running.get(each.id.as_ref())).last();
    let (code, each) = sample
        .copied()
        .flatten()
        .ok_or_else(|| unknown("no On-Demand quota is known for its machines"))?;
    let request = clients.once.quotas.get_service_quota().service_code("ec2").quota_code(code);
    let answer = request.send().await.map_err(reading("servicequotas:GetServiceQuota"))?;
    let limit = answer
        .quota()
        .and_then(|quota| quota.value())
        .ok_or_else(|| unknown("AWS returned no value for the quota"))?;
    let used = running
        .values()
        .flatten()
        .filter(|(quota, _)| *quota == code)
        .map(|(_, vcpus)| vcpus)
        .sum();
    Ok(Quota::figures(used, limit as u32, each, "vCPUs"))
}

pub async fn addresses(clients: &Clients, group: &Group) -> Result<(u32, String), Fault> {
    let found = one_group(clients, group.id.as_ref()).await?;
    let ids: Vec<_> = found
        .vpc_zone_identifier()
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|id| !id.is_empty())
        .map(String::from)
        .collect();
    if ids.is_empty() {
        return Err(unknown("the group has no subnet"));
    }
    let subnets = clients
        .once
        .ec2
        .describe_subnets()
        .set_subnet_ids(Some(ids))
        .send()
        .await
        .map_err(reading("ec2:DescribeSubnets"))?;
    let free = subnets
        .subnets()
        .iter()
        .map(|subnet| u32::try_from(subnet.available_ip_address_count()?).ok());
    let free = free
        .sum::<Option<u32>>()
        .ok_or_else(|| unknown("AWS did not report a subnet's free addresses"))?;
    Ok((
        free,
        format!(
            "{free} addresses are free, and a machine takes one, or more if its pods use subnet addresses"
        ),
    ))
}
