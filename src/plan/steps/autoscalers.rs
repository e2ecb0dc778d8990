//! Turning off the autoscalers of AKS pools before Terraform changes those pools, and restoring
//! them afterwards.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    azure::operations::{await_idle, follow, is_retryable, poll_operation, poll_resource, retry},
    step_run::ClusterLease,
};
use crate::{
    cloud::{AKS, Resource, Resources, Verb, json::JsonFields},
    fleet::{Fault, FaultKind, OperationEnd, span},
    permit::Permit,
    plan::{
        Event, StepError, StepType,
        autoscaler_record::{Autoscaler, Bounds},
        context::PlanContext,
        program_lock::await_earlier_terraform,
        sending::{Sender, permit_despite_stop},
        terraform::disruptions::POOL,
    },
    roll::{Change, WRITE_SHOWS_WITHIN},
};

const BUSY_POOL: &str = "the pool";
/// The time limit for restoring one autoscaler.
const RESTORE_WITHIN: SignedDuration = SignedDuration::from_mins(15);

fn bounds(pool: &Value) -> Option<Bounds> {
    let is_off =
        pool.flag("/auto_scaling_enabled").or(pool.flag("/enable_auto_scaling")) == Some(false);
    pool.number("/min_count")
        .zip(pool.number("/max_count"))
        .filter(|(_, most)| !is_off && *most > 0)
}

/// Returns true if the update would fail with the autoscaler off. The provider reads from the live
/// pool whether autoscaling is on, and fails if it has bounds to send while it is off. Version 4
/// sends the bounds only if they change. Version 3 sends them with every update.
fn needs_autoscaler_on(change: &Value) -> bool {
    let (before, after) = (&change["before"], &change["after"]);
    let is_version_3 = before.get("enable_auto_scaling").is_some();
    is_version_3
        || ["min_count", "max_count", "auto_scaling_enabled"]
            .iter()
            .any(|key| before[key] != after[key])
}

/// Returns the autoscalers to turn off, because they could resize a pool while the Terraform plan
/// is applied to it.
pub fn to_turn_off(plan: &Value) -> Vec<Autoscaler> {
    let is_touched = |each: &&Value| {
        let does = |action| each.items("/change/actions").iter().any(|each| each == action);
        each["type"] == POOL
            && (does("delete") || does("update") && !needs_autoscaler_on(&each["change"]))
    };
    let found = plan.items("/resource_changes").iter().filter(is_touched).filter_map(|each| {
        Some(Autoscaler {
            pool: each.text("/change/before/id")?.to_owned(),
            address: each.text("/address")?.to_owned(),
            bounds_to_restore: Some(
                bounds(&each["change"]["before"]).filter(|(least, most)| least != most)?,
            ),
            planned: bounds(&each["change"]["after"]),
        })
    });
    found.collect()
}

fn live_bounds(pool: &Value) -> Option<Bounds> {
    let is_on = pool.flag("/properties/enableAutoScaling") == Some(true);
    pool.number("/properties/minCount").zip(pool.number("/properties/maxCount")).filter(|_| is_on)
}

/// Writes the pool back as it was read, changing only its autoscaler settings.
async fn put(
    azure: &dyn Resources,
    permit: &Permit,
    resource: &Resource,
    mut pool: Value,
    to: Option<Bounds>,
) -> Result<Change, Fault> {
    let etag = pool.text("/properties/eTag").map(String::from);
    let properties = pool.get_mut("properties").and_then(Value::as_object_mut);
    let properties = properties.ok_or_else(|| {
        Fault::new(FaultKind::Unreachable, "AKS returned a pool with no properties")
    })?;
    let (least, most) = to.unzip();
    properties.extend(
        [
            ("enableAutoScaling", json!(to.is_some())),
            ("minCount", json!(least)),
            ("maxCount", json!(most)),
        ]
        .map(|(key, value)| (key.to_owned(), value)),
    );
    Ok(azure.send(permit, Verb::Put, resource, Some(&pool), etag.as_deref()).await?.0)
}

fn succeeded(end: OperationEnd) -> Result<(), Fault> {
    match end {
        OperationEnd::Succeeded => Ok(()),
        OperationEnd::Failed(fault) => Err(fault),
        _ => Err(Fault::new(
            FaultKind::Conflict,
            "Azure did not report whether the pool's update succeeded",
        )),
    }
}

/// Turns autoscalers off and on again.
pub struct Switch<'a> {
    context: &'a PlanContext,
    /// For each pool, the time until which a write that turns its autoscaler off may still arrive.
    /// Until then, an autoscaler that reads as on may not stay on.
    uncertain_until: BTreeMap<String, Timestamp>,
}

impl<'a> Switch<'a> {
    pub fn new(context: &'a PlanContext) -> Self {
        Self { context, uncertain_until: BTreeMap::new() }
    }

    pub fn after_earlier_run(context: &'a PlanContext) -> Self {
        let (until, progress) =
            (context.setup.clock.now() + WRITE_SHOWS_WITHIN, context.progress());
        let pools = progress.autoscalers.iter().map(|each| (each.pool.clone(), until));
        Self { context, uncertain_until: pools.collect() }
    }

    fn is_certain(&self, pool: &Resource) -> bool {
        self.uncertain_until
            .get(&pool.id)
            .is_none_or(|until| self.context.setup.clock.now() >= *until)
    }

    pub(super) async fn off(
        &mut self,
        autoscaler: Autoscaler,
        leases: &[ClusterLease],
    ) -> Result<(), StepError> {
        let (context, clock) = (self.context, &self.context.setup.clock);
        let (azure, resource) = context.unless_stopped(autoscaler.clients(context)).await??;
        let (mut sender, mut is_claimed) = (Sender::new(context), false);
        loop {
            context.wait_if_paused().await?;
            let is_certain = self.is_certain(&resource);
            let pool = await_idle(context, &*azure, &resource, BUSY_POOL).await?;
            sender.has_read();
            let Some((found, pool)) = pool.as_ref().and_then(live_bounds).zip(pool) else {
                return Ok(());
            };
            if !is_certain {
                context.sleep(context.setup.poll_interval).await?;
                continue;
            }
            for lease in leases {
                context.unless_stopped(lease.held_lease.check()).await??;
            }
            if !std::mem::replace(&mut is_claimed, true) {
                let autoscaler =
                    Autoscaler { bounds_to_restore: Some(found), ..autoscaler.clone() };
                context.record(Event::AutoscalerClaimed { autoscaler })?;
            }
            let permit =
                leases.iter().fold(sender.permit(None), |permit, it| it.held_lease.limit(permit));
            let reply = put(&*azure, &permit, &resource, pool, None).await;
            if reply.as_ref().err().is_none_or(|fault| fault.kind == FaultKind::LostReply) {
                self.uncertain_until.insert(resource.id.clone(), clock.now() + WRITE_SHOWS_WITHIN);
            }
            let result = match reply {
                Ok(Change::Begun(operation)) => {
                    succeeded(follow(context, &*azure, operation).await?.0)
                }
                reply => reply.map(drop),
            };
            match result {
                Ok(()) => return Ok(()),
                Err(fault) if is_retryable(&fault) => sender.back_off(None, fault).await?,
                Err(fault) => return Err(fault.into()),
            }
        }
    }

    /// Turns the autoscaler on, and returns the pool's resulting bounds. It reads the pool first,
    /// so it is safe to repeat.
    async fn on(
        &self,
        azure: &dyn Resources,
        resource: &Resource,
        to: Bounds,
    ) -> Result<Option<Bounds>, Fault> {
        let (context, clock) = (self.context, &self.context.setup.clock);
        let pool = loop {
            let is_certain = self.is_certain(resource);
            let Some(pool) = poll_resource(context, azure, resource, BUSY_POOL).await? else {
                return Ok(None);
            };
            match live_bounds(&pool) {
                None => break pool,
                found if is_certain => return Ok(found),
                Some(_) => context.in_flight(
                    "the autoscaler",
                    Some("on, but an earlier request to turn it off may still arrive"),
                ),
            }
            clock.sleep(context.setup.poll_interval).await;
        };
        if let Change::Begun(operation) =
            put(azure, &permit_despite_stop(context), resource, pool, Some(to)).await?
        {
            succeeded(poll_operation(context, azure, operation).await?.0)?;
        }
        Ok(Some(to))
    }

    /// Restores every autoscaler that rollcage turned off. A pause or a stop does not interrupt
    /// this; only the time limit does. If one autoscaler fails, the others are still restored.
    pub async fn restore(&self) -> Result<(), StepError> {
        let (context, mut result) = (self.context, Ok(()));
        for autoscaler in &context.progress().autoscalers {
            let restoring = async {
                let mut found = None;
                if let Some(bounds_to_restore) = autoscaler.bounds_to_restore {
                    let (azure, resource) = autoscaler.clients(context).await?;
                    found =
                        retry(context, || self.on(&*azure, &resource, bounds_to_restore)).await?;
                }
                let outcome = match found {
                    Some((least, most)) => {
                        format!(
                            "the autoscaler of {autoscaler} is on again, with {least} to {most} machines"
                        )
                    }
                    None => format!("{autoscaler} is gone, or no longer has an autoscaler"),
                };
                context.record(Event::AutoscalerSettled { pool: autoscaler.pool.clone(), outcome })
            };
            let still_off = |why: String| {
                format!(
                    "the autoscaler of {autoscaler} is still off, and the next run will try to restore it: {why}"
                )
            };
            let restored = tokio::select! {
                restored = restoring => restored.map_err(|step_error: StepError| StepError::Failed(still_off(step_error.to_string()))),
                () = context.setup.clock.sleep(RESTORE_WITHIN) => {
                    Err(StepError::WorkLeft(still_off(format!("AKS has not finished after {}", span(RESTORE_WITHIN)))))
                }
            };
            context.in_flight("the autoscaler", None);
            result = result.and(restored);
        }
        result
    }
}

/// Restores the autoscalers that an earlier run left off. If that run's Terraform is still running,
/// waits for it first.
pub async fn restore_left_over(context: &PlanContext) -> Result<(), StepError> {
    if context.progress().autoscalers.is_empty() {
        return Ok(());
    }
    let is_terraform = |kind| matches!(kind, StepType::Infra | StepType::Destroy);
    if let Some(step) = context.setup.file.steps.iter().find(|step| is_terraform(step.id.kind)) {
        await_earlier_terraform(
            context,
            &step.id,
            &*context.setup.environment.terraform_runner(step.spec.program.as_deref())?,
        )
        .await?;
    }
    Switch::after_earlier_run(context).restore().await
}

impl Autoscaler {
    async fn clients(
        &self,
        context: &PlanContext,
    ) -> Result<(Arc<dyn Resources>, Resource), StepError> {
        let azure = context
            .setup
            .environment
            .azure(&context.setup.file.defaults, std::slice::from_ref(&self.pool));
        Ok((azure.await?, Resource { id: self.pool.clone(), api_version: AKS }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scaling_pool_that_is_deleted_or_updated_with_the_same_bounds_is_in_the_way() {
        let pool = |id: &str, action: &str, least: u32, after: Value| {
            let before = json!({"id": id, "min_count": least, "max_count": 5});
            json!({"type": POOL, "address": id, "change": {"actions": [action], "before": before, "after": after}})
        };
        let same_bounds = json!({"min_count": 1, "max_count": 5});
        let mut version_3 = pool("old", "update", 1, same_bounds.clone());
        version_3["change"]["before"]["enable_auto_scaling"] = true.into();
        let plan = json!({"resource_changes": [
            version_3,
            pool("tagged", "update", 1, same_bounds),
            pool("wider", "update", 1, json!({"min_count": 2, "max_count": 9})),
            pool("fixed", "update", 5, json!({})),
            pool("same", "no-op", 1, json!({})),
            pool("gone", "delete", 1, Value::Null),
        ]});
        let found: Vec<_> = to_turn_off(&plan)
            .into_iter()
            .map(|each| (each.pool, each.bounds_to_restore, each.planned))
            .collect();
        assert_eq!(
            found,
            [
                ("tagged".to_owned(), Some((1, 5)), Some((1, 5))),
                ("gone".to_owned(), Some((1, 5)), None)
            ]
        );
    }
}
