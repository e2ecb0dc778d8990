//! The autoscalers of AKS pools that Terraform is about to change: off before, restored after.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::azure::futures::{at_rest, follow, patiently};
use crate::{
    cloud::{AKS, Resource, Resources, Verb, json::Lenient},
    fleet::{Fault, FaultKind, OperationEnd},
    plan::{Event, Halt, StepType, desk::Desk},
    roll::Change,
};

const POOL: &str = "azurerm_kubernetes_cluster_node_pool";

const BUSY_POOL: &str = "the pool";

/// The least and most machines.
type Bounds = (u32, u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Autoscaler {
    /// The pool's resource ID.
    pub pool: String,
    /// Its name to Terraform.
    pub address: String,
    /// What to restore. `None` leaves it off.
    pub owed: Option<Bounds>,
    /// What is owed once Terraform has changed the pool.
    pub planned: Option<Bounds>,
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {}", self.pool.rsplit('/').next().unwrap_or_default())
    }
}

impl Autoscaler {
    async fn reach(&self, desk: &Desk) -> Result<(Arc<dyn Resources>, Resource), Halt> {
        let azure =
            desk.setup.outside.azure(&desk.setup.file.defaults, std::slice::from_ref(&self.pool));
        Ok((azure.await?, Resource { id: self.pool.clone(), api_version: AKS }))
    }
}

fn bounds(pool: &Value) -> Option<Bounds> {
    let is_off =
        pool.flag("/auto_scaling_enabled").or(pool.flag("/enable_auto_scaling")) == Some(false);
    pool.number("/min_count")
        .zip(pool.number("/max_count"))
        .filter(|(_, most)| !is_off && *most > 0)
}

/// Those that would fight a saved plan, by changing a pool's size under it.
pub fn in_the_way(plan: &Value) -> Vec<Autoscaler> {
    let is_touched = |each: &&Value| {
        each["type"] == POOL
            && each
                .items("/change/actions")
                .iter()
                .any(|action| action == "update" || action == "delete")
    };
    let found = plan.items("/resource_changes").iter().filter(is_touched).filter_map(|each| {
        Some(Autoscaler {
            pool: each.text("/change/before/id")?.to_owned(),
            address: each.text("/address")?.to_owned(),
            owed: Some(bounds(&each["change"]["before"]).filter(|(least, most)| least != most)?),
            planned: bounds(&each["change"]["after"]),
        })
    });
    found.collect()
}

fn live_bounds(pool: &Value) -> Option<Bounds> {
    let is_on = pool.flag("/properties/enableAutoScaling") == Some(true);
    pool.number("/properties/minCount").zip(pool.number("/properties/maxCount")).filter(|_| is_on)
}

/// Reads before each try, so that it is safe to repeat. Returns the bounds that the pool then has.
async fn switch(
    desk: &Desk,
    azure: &dyn Resources,
    resource: &Resource,
    to: Option<Bounds>,
) -> Result<Option<Bounds>, Fault> {
    let Some(mut pool) = at_rest(desk, azure, resource, BUSY_POOL).await? else { return Ok(None) };
    if live_bounds(&pool).is_some() == to.is_some() {
        return Ok(live_bounds(&pool));
    }
    let etag = pool.text("/properties/eTag").map(String::from);
    let properties = pool.get_mut("properties").and_then(Value::as_object_mut);
    let properties =
        properties.ok_or_else(|| Fault::new(FaultKind::Unreachable, "AKS sent an empty pool"))?;
    let (least, most) = to.unzip();
    properties.extend(
        [
            ("enableAutoScaling", json!(to.is_some())),
            ("minCount", json!(least)),
            ("maxCount", json!(most)),
        ]
        .map(|(key, value)| (key.to_owned(), value)),
    );
    if let (Change::Begun(operation), _) =
        azure.send(Verb::Put, resource, Some(&pool), etag.as_deref()).await?
    {
        match follow(desk, azure, operation).await?.0 {
            OperationEnd::Succeeded => {}
            OperationEnd::Failed(fault) => return Err(fault),
            _ => return Err(Fault::new(FaultKind::Conflict, "the pool's update has no known end")),
        }
    }
    Ok(to)
}

pub async fn switch_off(desk: &Desk, autoscaler: Autoscaler) -> Result<(), Halt> {
    let (azure, resource) = autoscaler.reach(desk).await?;
    let pool = desk.unless_stopped(at_rest(desk, &*azure, &resource, BUSY_POOL)).await??;
    let Some(found) = pool.as_ref().and_then(live_bounds) else { return Ok(()) };
    desk.record(Event::AutoscalerClaimed {
        autoscaler: Autoscaler { owed: Some(found), ..autoscaler },
    })?;
    Ok(patiently(desk, || switch(desk, &*azure, &resource, None)).await.map(drop)?)
}

/// Not given up when the operator stops. One that fails does not keep the others off.
pub async fn restore(desk: &Desk) -> Result<(), Halt> {
    let mut result = Ok(());
    for autoscaler in &desk.progress().autoscalers {
        let restored = async {
            let mut found = None;
            if autoscaler.owed.is_some() {
                let (azure, resource) = autoscaler.reach(desk).await?;
                found =
                    patiently(desk, || switch(desk, &*azure, &resource, autoscaler.owed)).await?;
            }
            let outcome = match found {
                Some((least, most)) => {
                    format!("the autoscaler of {autoscaler} is on again, from {least} to {most}")
                }
                None => format!("{autoscaler} is gone, or no longer has an autoscaler"),
            };
            desk.record(Event::AutoscalerSettled { pool: autoscaler.pool.clone(), outcome })
        };
        let still_off = |halt| {
            Halt::Failed(format!(
                "the autoscaler of {autoscaler} is still off, and the next run restores it: {halt}"
            ))
        };
        result = result.and(restored.await.map_err(still_off));
    }
    result
}

/// After a crash. An apply that has outlived us must end first.
pub async fn restore_left_over(desk: &Desk) -> Result<(), Halt> {
    if desk.progress().autoscalers.is_empty() {
        return Ok(());
    }
    let is_terraform = |kind| matches!(kind, StepType::Infra | StepType::Destroy);
    if let Some(step) = desk.setup.file.steps.iter().find(|step| is_terraform(step.id.kind)) {
        super::infra::await_survivor(
            desk,
            &step.id,
            &*desk.setup.outside.provisioner(step.spec.program.as_deref())?,
        )
        .await?;
    }
    restore(desk).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scaling_pool_that_is_updated_or_deleted_is_in_the_way() {
        let pool = |id: &str, action: &str, least: u32, after: Value| {
            let before = json!({"id": id, "min_count": least, "max_count": 5});
            json!({"type": POOL, "address": id, "change": {"actions": [action], "before": before, "after": after}})
        };
        let plan = json!({"resource_changes": [
            pool("wider", "update", 1, json!({"min_count": 2, "max_count": 9})),
            pool("fixed", "update", 5, json!({})),
            pool("same", "no-op", 1, json!({})),
            pool("gone", "delete", 1, Value::Null),
        ]});
        let found: Vec<_> = in_the_way(&plan)
            .into_iter()
            .map(|each| (each.pool, each.owed, each.planned))
            .collect();
        assert_eq!(
            found,
            [
                ("wider".to_owned(), Some((1, 5)), Some((2, 9))),
                ("gone".to_owned(), Some((1, 5)), None)
            ]
        );
    }
}
