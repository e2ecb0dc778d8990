//! Reads launch templates and launch configurations.

use std::hash::{DefaultHasher, Hash, Hasher};

use aws_sdk_autoscaling::types::LaunchTemplateSpecification;

use crate::{
    cloud::aws::{clients::Clients, faults::reading},
    fleet::{Fault, FaultKind, Template},
};

/// A launch template at some version, or a launch configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Template { id: Option<String>, name: Option<String>, version: String },
    Configuration(String),
}

impl Source {
    pub fn of(
        configuration: Option<&str>,
        template: Option<&LaunchTemplateSpecification>,
    ) -> Option<Self> {
        let template = template.map(|spec| Self::Template {
            id: spec.launch_template_id().map(Into::into),
            name: spec.launch_template_name().map(Into::into),
            version: spec
                .version()
                .filter(|version| !version.is_empty())
                .unwrap_or("$Default")
                .to_owned(),
        });
        configuration
            .filter(|name| !name.is_empty())
            .map(|name| Self::Configuration(name.to_owned()))
            .or(template)
    }
}

/// A `Source` whose version has been resolved to a number. Only a digest of the user data is kept,
/// because user data often contains secrets.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub template: Template,
    pub name: String,
    pub version: Option<i64>,
    pub image: Option<String>,
    /// True if the image comes from an SSM parameter or an override. The image can then change
    /// while the template version stays the same.
    pub image_can_change: bool,
    pub machine_type: Option<String>,
    pub user_data: u64,
}

impl Resolved {
    pub fn label(&self) -> String {
        self.version.map_or_else(
            || format!("launch configuration {}", self.name),
            |version| format!("template v{version}"),
        )
    }

    pub fn full_label(&self) -> String {
        self.version
            .map_or_else(|| self.label(), |version| format!("template {} v{version}", self.name))
    }
}

pub fn is_from(source: &Source, want: &Resolved) -> bool {
    match (source, &want.template) {
        (Source::Template { id: Some(id), .. }, Template::LaunchTemplate(wants)) => id == wants,
        (Source::Template { name, .. }, Template::LaunchTemplate(_)) => {
            name.as_ref() == Some(&want.name)
        }
        _ => false,
    }
}

fn digest(user_data: Option<&str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    user_data.unwrap_or_default().hash(&mut hasher);
    hasher.finish()
}

pub async fn resolve(clients: &Clients, source: &Source) -> Result<Resolved, Fault> {
    match source {
        Source::Template { id, name, version } => {
            let read = async |resolve_alias: Option<bool>| {
                let request = clients
                    .read
                    .ec2
                    .describe_launch_template_versions()
                    .versions(version)
                    .set_resolve_alias(resolve_alias);
                let request = match id {
                    Some(id) => request.launch_template_id(id),
                    None => request.set_launch_template_name(name.clone()),
                };
                let reply =
                    request.send().await.map_err(reading("ec2:DescribeLaunchTemplateVersions"))?;
                let gone = || {
                    Fault::new(
                        FaultKind::NotFound,
                        format!("its launch template has no version {version}"),
                    )
                };
                reply.launch_template_versions.unwrap_or_default().pop().ok_or_else(gone)
            };
            let mut found = read(None).await?;
            let image_can_change = found
                .launch_template_data()
                .and_then(|data| data.image_id())
                .is_some_and(|id| id.starts_with("resolve:ssm:"));
            if image_can_change {
                found = read(Some(true)).await?;
            }
            let data = found.launch_template_data();
            Ok(Resolved {
                template: Template::LaunchTemplate(
                    found.launch_template_id().unwrap_or_default().to_owned(),
                ),
                name: found.launch_template_name().unwrap_or_default().to_owned(),
                version: Some(found.version_number().unwrap_or(0)),
                image: data
                    .and_then(|data| data.image_id())
                    .filter(|id| !id.starts_with("resolve:"))
                    .map(Into::into),
                image_can_change,
                machine_type: data
                    .and_then(|data| data.instance_type())
                    .map(|each| each.as_str().to_owned()),
                user_data: digest(data.and_then(|data| data.user_data())),
            })
        }
        Source::Configuration(name) => {
            let request = clients
                .read
                .groups
                .describe_launch_configurations()
                .launch_configuration_names(name);
            let reply = request
                .send()
                .await
                .map_err(reading("autoscaling:DescribeLaunchConfigurations"))?;
            let gone =
                || Fault::new(FaultKind::NotFound, format!("launch configuration {name} is gone"));
            let found = reply.launch_configurations().first().ok_or_else(gone)?;
            Ok(Resolved {
                template: Template::LaunchConfiguration(name.clone()),
                name: name.clone(),
                version: None,
                image: found.image_id().map(Into::into),
                image_can_change: false,
                machine_type: found.instance_type().map(Into::into),
                user_data: digest(found.user_data()),
            })
        }
    }
}
