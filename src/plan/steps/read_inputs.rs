//! Reading a step's inputs, and hashing them.

use serde_json::{Value, json};

use super::{azure, command, infra, inputs::Inputs, manifests, preflight, roll};
use crate::{
    fleet::UpdateCriteria,
    plan::{
        Setup, Source, Step, StepError, StepType, Tree,
        digest::digest,
        json::merged,
        secrets::{Secrets, is_reference},
    },
};

impl Inputs {
    pub async fn gather(setup: &Setup, step: &Step) -> Result<Self, StepError> {
        let mut secrets = Secrets::default();
        match Self::read(setup, step, &mut secrets).await {
            Ok(inputs) => Ok(Self { secrets, ..inputs }),
            Err(step_error) => {
                Err(step_error
                    .map(|why| format!("{}: {}: {}", step.place, step.id, secrets.hide(why))))
            }
        }
    }

    async fn read(setup: &Setup, step: &Step, secrets: &mut Secrets) -> Result<Self, StepError> {
        let (spec, environment) = (&step.spec, &*setup.environment);
        let shared = step.cluster.values.clone().filter(|_| spec.kind == StepType::Addons);
        let mut values =
            json!(merged(shared, spec.values.clone()).filter(|values| !values.is_empty()));
        secrets.fill(&mut values, environment, &step.cluster).await?;
        let mut token = match &spec.source {
            Some(Source::Git(git)) => git.token.clone().unwrap_or_default(),
            _ => Value::Null,
        };
        if !token.is_null() && !is_reference(&token) {
            return Err(StepError::Invalid(
                "`token` must be a secret reference, such as {fromEnv: NAME}".to_owned(),
            ));
        }
        secrets.fill(&mut token, environment, &step.cluster).await?;
        let git_token = token.as_str().map(String::from);
        let tree = match &spec.source {
            Some(source) => environment.read(source, git_token.as_deref()).await?,
            None => Tree::default(),
        };
        let (mut manifests, mut criteria) = (Vec::new(), UpdateCriteria::default());
        let hash = match spec.kind {
            StepType::Infra | StepType::Destroy => infra::check(setup, step, &tree, &values)?,
            StepType::Addons => {
                manifests = manifests::read(&tree, &values, secrets)?;
                let bodies: Vec<_> = manifests.iter().map(|each| &each.body).collect();
                digest(&json!([bodies, spec.namespace]), &[])
            }
            StepType::Deployment => {
                let deployment = azure::template::read(setup, step, secrets).await?;
                values = deployment.properties;
                criteria = deployment.criteria;
                deployment.hash
            }
            StepType::ScaleSet => {
                values = azure::scale_set::model::declare(setup, step, secrets).await?;
                digest(&json!([values, spec.capacity]), &[])
            }
            StepType::Command => command::hash(setup, step).await?,
            StepType::Preflight => preflight::hash(setup, step)?,
            StepType::Roll | StepType::AksPool => roll::hash(step),
        };
        Ok(Self { hash, secrets: Secrets::default(), tree, values, git_token, manifests, criteria })
    }
}
