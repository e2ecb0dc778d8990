//! A NodePool's disruption budgets, and the budget of 0 nodes that `--zero-budget` adds.

use serde_json::{Value, json};

use super::objects::Pool;
use crate::fleet::DriftBudget;

/// The annotation that shows that the pool's last budget of 0 nodes is rollcage's.
const ADDED: &str = "rollcage/zero-budget";

fn own_budget() -> Value {
    json!({"nodes": "0"})
}

fn is_zero(budget: &Value) -> bool {
    matches!(budget["nodes"].as_str(), Some("0" | "0%"))
}

pub fn has_own_annotation(pool: &Pool) -> bool {
    pool.annotation(ADDED).is_some()
}

/// The pool's budgets without rollcage's.
fn users_budgets(pool: &Pool) -> Vec<Value> {
    let mut budgets = pool.spec.disruption.budgets.clone();
    let own = budgets.iter().rposition(|each| *each == own_budget());
    if let Some(own) = own.filter(|_| has_own_annotation(pool)) {
        budgets.remove(own);
    }
    budgets
}

pub fn for_drift(pool: &Pool) -> DriftBudget {
    let covers_drift = |budget: &Value| {
        budget["reasons"].as_array().is_none_or(|reasons| reasons.contains(&json!("Drifted")))
    };
    let mut zeros = users_budgets(pool);
    zeros.retain(|each| is_zero(each) && covers_drift(each));
    match zeros.iter().any(|each| each["schedule"].is_null()) {
        true => DriftBudget::Zero,
        false if zeros.is_empty() => DriftBudget::Missing,
        false => DriftBudget::Scheduled,
    }
}

/// True if a budget forbids every voluntary disruption, at all times.
pub fn forbid_all(pool: &Pool) -> bool {
    let mut budgets = pool.spec.disruption.budgets.iter();
    budgets.any(|each| is_zero(each) && each["reasons"].is_null() && each["schedule"].is_null())
}

/// The patch that adds rollcage's budget or removes it. `None` if there is nothing to change.
pub fn patch(pool: &Pool, on: bool) -> Option<Value> {
    let is_needed = if on { !forbid_all(pool) } else { has_own_annotation(pool) };
    let budgets: Vec<_> = users_budgets(pool).into_iter().chain(on.then(own_budget)).collect();
    is_needed.then(|| {
        json!({"metadata": {"annotations": {ADDED: on.then_some("true")}}, "spec": {"disruption": {"budgets": budgets}}})
    })
}
