//! Running ARM's what-if to predict what a deployment would change.

use serde_json::{Value, json};

use super::{
    COMPUTE,
    delta::Delta,
    deployment_run::Deployment,
    disruptions, group_id, is_scale_set,
    managed::{self, ModelChange},
    nested::{Declared, ResourceType},
    operations::{follow, retry_transient},
};
use crate::{
    cloud::{
        Resource, Verb,
        json::{JsonFields, describe},
    },
    fleet::{FaultKind, OperationEnd},
    plan::{
        Action, AzureErrorKind, Changes, StepError,
        disruption::{Disruption, is_tagged_as_node},
        json::leaves,
        sending::permit_despite_stop,
    },
    roll::Change,
};

const NEVER_SHOWN: [&str; 4] = ["customdata", "userdata", "password", "protectedsettings"];
const LEFT_OUT: &str = "what-if left it out, and a nested deployment may change it";

#[derive(Default)]
pub(super) struct Prediction {
    pub changes: Changes,
    /// The resources whose machine model changes, or may change, in more than its custom data.
    pub remodelled: Vec<String>,
    pub disruptions: Vec<Disruption>,
}

impl Deployment<'_> {
    async fn what_if(&self) -> Result<Value, StepError> {
        let (context, azure) = (self.step_run.context, &*self.resource_group.azure);
        let (resource, body) =
            (self.resource.child("whatIf"), json!({"properties": self.step_run.inputs.values}));
        let refused = |why: &str| {
            AzureErrorKind::FailedExecution
                .because(format!("what-if: {why}; nothing was submitted"))
        };
        // What-if changes nothing, but the transport requires a permit for every POST.
        let ask = async || {
            azure
                .send(&permit_despite_stop(context), Verb::Post, &resource, Some(&body), None)
                .await
        };
        let result = match retry_transient(context, ask).await {
            Ok((Change::Begun(operation), _)) => match follow(context, azure, operation).await? {
                (OperationEnd::Failed(fault), _) => return Err(refused(&fault.message)),
                (_, result) => result,
            },
            Ok((_, result)) => result,
            Err(StepError::Call(fault))
                if matches!(fault.kind, FaultKind::Rejected | FaultKind::NotFound) =>
            {
                return Err(refused(&fault.message));
            }
            Err(step_error) => return Err(step_error),
        };
        // A missing result must not be mistaken for "no changes".
        match result.has_word("/status", "Succeeded") {
            true => Ok(result),
            false => Err(refused(result.text("/error/message").unwrap_or("ARM gave no result"))),
        }
    }

    pub(super) async fn predict(&self) -> Result<Prediction, StepError> {
        let (result, mut prediction) = (self.what_if().await?, Prediction::default());
        // ARM returns the changes in any order. Sort them, so that a different order does not need
        // a new approval.
        let mut listed: Vec<_> = result.items("/properties/changes").iter().collect();
        listed.sort_by_key(|change| change.text("/resourceId"));
        let (ignored, described): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|change| change.has_word("/changeType", "Ignore"));
        for change in &described {
            self.add_change(&mut prediction, change).await?;
        }
        for resource_type in ResourceType::ALL {
            self.add_left_out(&mut prediction, resource_type, &ignored, &described).await?;
        }
        let diagnostics = result.items("/properties/diagnostics").iter();
        let mut skipped: Vec<_> =
            diagnostics.map(|it| (it.text("/target"), describe(it))).collect();
        skipped.sort();
        for (target, words) in skipped {
            let subject = target.map_or("a part of the template", short_name);
            prediction.changes.push(Action::Unknown, subject, vec![words]);
        }
        let version = self.step_run.inputs.criteria.release.as_ref();
        let version = version.map(|version| format!(", or booted another version than {version},"));
        prediction.changes.push(
            Action::Note,
            format!(
                "afterwards, machines that are outdated{} are rolled",
                version.unwrap_or_default()
            ),
            Vec::new(),
        );
        Ok(prediction)
    }

    /// Returns null if the scale set does not exist.
    async fn read_set(&self, id: &str) -> Result<Value, StepError> {
        let resource = Resource { id: id.to_owned(), api_version: COMPUTE };
        Ok(retry_transient(self.step_run.context, || self.resource_group.azure.read(&resource))
            .await?
            .unwrap_or_default())
    }

    /// Fails if AKS manages the scale set, or if this change would make Azure upgrade its machines.
    async fn check_policy(&self, set: &str, change: ModelChange<'_>) -> Result<(), StepError> {
        managed::check(
            &self.step_run.context.setup,
            &group_id(set),
            &self.read_set(set).await?,
            change,
        )
    }

    /// Adds the resources that a nested deployment may change, but that what-if does not describe.
    async fn add_left_out(
        &self,
        prediction: &mut Prediction,
        resource_type: ResourceType,
        ignored: &[&Value],
        described: &[&Value],
    ) -> Result<(), StepError> {
        let declared =
            Declared::in_template(&self.step_run.inputs.values["template"], resource_type);
        let is_of_type =
            |change: &&&Value| ResourceType::of(short_name(id_of(change))) == Some(resource_type);
        if !declared.may_be_left_out(described.iter().filter(is_of_type).count()) {
            return Ok(());
        }
        let in_doubt =
            ignored.iter().filter(|change| type_with_machines(change) == Some(resource_type));
        let mut ids: Vec<_> = in_doubt.map(|change| id_of(change)).collect();
        // There is no way to tell which standalone machines in another resource group are nodes.
        if resource_type != ResourceType::Machine {
            ids.extend(declared.in_other_groups.iter().map(String::as_str));
        }
        ids.dedup();
        for id in ids {
            if is_scale_set(id) {
                self.check_policy(id, ModelChange { changes_model: true, policy: &Value::Null })
                    .await?;
            }
            prediction.disruptions.push(disruptions::undescribed(id));
            prediction.remodelled.push(id.to_lowercase());
            prediction.changes.push(Action::Unknown, short_name(id), vec![LEFT_OUT.to_owned()]);
        }
        Ok(())
    }

    async fn add_change(
        &self,
        prediction: &mut Prediction,
        change: &Value,
    ) -> Result<(), StepError> {
        let (id, delta) = (id_of(change), Delta::of(change));
        let kind = change.text("/changeType").unwrap_or_default().to_lowercase();
        let action = match &*kind {
            "nochange" => return Ok(()),
            "create" => Action::Add,
            "modify" | "deploy" => Action::Change,
            "delete" => Action::Delete,
            _ => Action::Unknown,
        };
        let has_delta = kind == "modify";
        if is_scale_set(id) && action != Action::Add {
            let changes_model = !has_delta || delta.changes_model();
            self.check_policy(id, ModelChange { changes_model, policy: &delta.new_policy() })
                .await?;
        }
        // An extension is part of its scale set's model, even if it is declared as a separate
        // resource.
        if let Some((set, _)) = id.rsplit_once("/extensions/").filter(|(set, _)| is_scale_set(set))
        {
            self.check_policy(set, ModelChange { changes_model: true, policy: &Value::Null })
                .await?;
            prediction.remodelled.push(set.to_lowercase());
        }
        if let Some(resource_type) = type_with_machines(change).filter(|_| action != Action::Add) {
            prediction.disruptions.extend(match has_delta {
                true => disruptions::of_update(resource_type, change, &delta),
                false => vec![disruptions::undescribed(id)],
            });
        }
        if !has_delta || delta.changes_profile_beyond_custom_data() {
            prediction.remodelled.push(id.to_lowercase());
        }
        let Delta { before, after, .. } = &delta;
        let all = leaves(before).into_keys().chain(leaves(after).into_keys());
        let hidden =
            all.filter(|path| NEVER_SHOWN.iter().any(|word| path.to_lowercase().contains(word)));
        let secrets = self.step_run.context.secrets();
        let mut details =
            self.step_run.redaction(&secrets, hidden.collect()).compare(before, after);
        details.extend(change.text("/unsupportedReason").map(String::from));
        prediction.changes.push(action, short_name(id), details);
        Ok(())
    }
}

fn id_of(change: &Value) -> &str {
    change.text("/resourceId").unwrap_or("a resource")
}

fn short_name(id: &str) -> &str {
    id.rsplit("/providers/").next().unwrap_or(id)
}

/// Returns the resource's type if it is a scale set, an AKS cluster or pool, or a standalone
/// machine that belongs to a cluster.
fn type_with_machines(change: &Value) -> Option<ResourceType> {
    let name = short_name(id_of(change));
    let child = name.split('/').nth(3);
    ResourceType::of(name).filter(|resource_type| match resource_type {
        ResourceType::ScaleSet => child.is_none(),
        ResourceType::Aks => child.is_none_or(|child| child.eq_ignore_ascii_case("agentPools")),
        ResourceType::Machine => child.is_none() && is_tagged_as_node(&change["before"]),
    })
}
