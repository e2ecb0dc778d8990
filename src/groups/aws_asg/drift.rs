//! Finds drift: whether a machine matches what its group would launch now, and how it differs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use aws_sdk_autoscaling::types::AutoScalingGroup;

use super::templates::{Resolved, Source, is_from, resolve};
use crate::cloud::aws::clients::Clients;
use crate::fleet::{Drift, Fault, FaultKind, Origin, Rollback, Spec, Template};

/// Caches the sources that old machines were launched from. This is safe because a numbered version
/// never changes.
#[derive(Default)]
pub struct Cache(Mutex<BTreeMap<Source, Result<Resolved, FaultKind>>>);

impl Cache {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<Source, Result<Resolved, FaultKind>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What one read of the fleet knows of the sources that old machines were launched from.
struct FormerSources<'a> {
    lasting: &'a Cache,
    /// Failures that may go away. The next read tries again, but the next machine does not.
    failures: Cache,
}

impl<'a> FormerSources<'a> {
    fn new(lasting: &'a Cache) -> Self {
        Self { lasting, failures: Cache::default() }
    }

    fn get(&self, source: &Source) -> Option<Result<Resolved, FaultKind>> {
        [self.lasting, &self.failures].into_iter().find_map(|it| it.lock().get(source).cloned())
    }

    fn insert(&self, source: Source, resolved: Result<Resolved, FaultKind>) {
        let lasts = matches!(resolved, Ok(_) | Err(FaultKind::NotFound | FaultKind::Rejected));
        let cache = if lasts { self.lasting } else { &self.failures };
        cache.lock().insert(source, resolved);
    }
}

/// Resolves each source only once during one read of the fleet.
pub struct Resolver<'a> {
    clients: &'a Clients,
    former: FormerSources<'a>,
    wanted: BTreeMap<Source, Result<Resolved, Fault>>,
}

/// What a group would launch now. Overrides with their own template or image are keyed by machine
/// type.
pub struct Wanted {
    base: Result<Resolved, String>,
    overrides: Vec<(Option<String>, Result<Resolved, String>)>,
    /// The machine types in the mixed instances policy. Empty if the policy lists none.
    types: Vec<String>,
    /// The weight of each machine type that has one.
    weights: BTreeMap<String, u32>,
}

/// What one machine was launched with, according to AWS.
pub struct Launched<'a> {
    pub source: Option<Source>,
    pub image: Option<&'a str>,
    pub machine_type: Option<&'a str>,
}

impl<'a> Resolver<'a> {
    pub fn new(clients: &'a Clients, former: &'a Cache) -> Self {
        Self { clients, former: FormerSources::new(former), wanted: BTreeMap::new() }
    }

    pub async fn wanted(&mut self, group: &AutoScalingGroup) -> Result<Wanted, Fault> {
        let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
        let template = group
            .launch_template()
            .or(mixed.and_then(|mixed| mixed.launch_template_specification()));
        let base = match Source::of(group.launch_configuration_name(), template) {
            Some(source) => self.current(source).await?,
            None => Err("the group has no launch template or configuration".to_owned()),
        };
        let (mut overrides, mut types, mut weights) = (Vec::new(), Vec::new(), BTreeMap::new());
        for each in mixed.map(|mixed| mixed.overrides()).unwrap_or_default() {
            types.extend(each.instance_type().map(Into::into));
            let weight = each.weighted_capacity().and_then(|weight| weight.parse::<u32>().ok());
            weights.extend(each.instance_type().map(String::from).zip(weight));
            let mut resolved = match Source::of(None, each.launch_template_specification()) {
                Some(source) => self.current(source).await?,
                None if each.image_id().is_some() => base.clone(),
                None => continue,
            };
            if let (Ok(resolved), Some(image)) = (&mut resolved, each.image_id()) {
                resolved.image = Some(image.to_owned()).filter(|id| !id.starts_with("resolve:"));
                resolved.image_can_change = true;
            }
            overrides.push((each.instance_type().map(Into::into), resolved));
        }
        Ok(Wanted { base, overrides, types, weights })
    }

    /// Resolves a source that a group uses now. A missing or invalid template gives the inner
    /// error, which makes the group's drift Unknown. Any other failure fails the read of the fleet.
    async fn current(&mut self, source: Source) -> Result<Result<Resolved, String>, Fault> {
        if !self.wanted.contains_key(&source) {
            self.wanted.insert(source.clone(), resolve(self.clients, &source).await);
        }
        match self.wanted[&source].clone() {
            Ok(resolved) => Ok(Ok(resolved)),
            Err(Fault { kind: FaultKind::NotFound | FaultKind::Rejected, message }) => {
                Ok(Err(message))
            }
            Err(fault) => Err(fault),
        }
    }

    pub async fn judge(&self, wanted: &Wanted, machine: &Launched<'_>) -> (Drift, Vec<String>) {
        let want = match wanted.for_machine(machine) {
            Ok(want) => want,
            Err(why) => return (Drift::Unknown(why.clone()), Vec::new()),
        };
        let reason = match (&machine.source, &want.template) {
            (Some(Source::Template { version, .. }), _) if version.starts_with('$') => {
                return (
                    Drift::Unknown(format!("the cloud reports its template version as {version}")),
                    Vec::new(),
                );
            }
            (Some(source @ Source::Template { version, .. }), _) if is_from(source, want) => {
                if want.version.is_some_and(|number| number.to_string() != *version) {
                    format!("template v{version}, group wants v{}", want.version.unwrap_or(0))
                } else {
                    match (machine.image, want.image.as_deref()) {
                        (Some(has), Some(wants)) if want.image_can_change && has != wants => {
                            format!("image {has}, group wants {wants}")
                        }
                        (None, _) | (_, None) if want.image_can_change => {
                            return (
                                Drift::Unknown(
                                    "its image could not be compared with the group's".to_owned(),
                                ),
                                Vec::new(),
                            );
                        }
                        _ => match wanted.dropped_type(machine) {
                            Some(has) => {
                                format!("type {has}, group wants {}", wanted.types.join(" or "))
                            }
                            None => return (Drift::UpToDate, Vec::new()),
                        },
                    }
                }
            }
            (Some(Source::Configuration(name)), Template::LaunchConfiguration(wants))
                if name == wants =>
            {
                return (Drift::UpToDate, Vec::new());
            }
            (Some(Source::Configuration(name)), _) => {
                format!("launch configuration {name}, group wants {}", want.full_label())
            }
            (Some(Source::Template { id, name, version }), _) => {
                let template = name.as_ref().or(id.as_ref()).map_or("", String::as_str);
                format!("template {template} v{version}, group wants {}", want.full_label())
            }
            (None, _) => {
                format!(
                    "its launch configuration or template was deleted, group wants {}",
                    want.label()
                )
            }
        };
        (Drift::Outdated(reason), self.differences(wanted, want, machine).await)
    }

    async fn differences(
        &self,
        wanted: &Wanted,
        want: &Resolved,
        machine: &Launched<'_>,
    ) -> Vec<String> {
        let changed = |field: &str, has: Option<&str>, wants: Option<&str>| {
            has.zip(wants)
                .filter(|(has, wants)| has != wants)
                .map(|(has, wants)| format!("{field} {has} -> {wants}"))
        };
        let listed =
            machine.machine_type.is_some_and(|has| wanted.types.iter().any(|each| each == has));
        let types = if wanted.types.is_empty() {
            want.machine_type.clone()
        } else {
            Some(wanted.types.join(" or "))
        };
        let user_data = match self.former(machine.source.as_ref()).await {
            Ok(former) if former.user_data == want.user_data => "user data unchanged",
            Ok(_) => "user data changed",
            Err(_) => "user data not compared",
        };
        let image = changed("image", machine.image, want.image.as_deref());
        let machine_type =
            changed("type", machine.machine_type, types.as_deref()).filter(|_| !listed);
        image.into_iter().chain(machine_type).chain([user_data.to_owned()]).collect()
    }

    /// Resolves the source that a machine was launched from. `source` is `None` if the machine's
    /// launch configuration has been deleted.
    async fn former(&self, source: Option<&Source>) -> Result<Resolved, FaultKind> {
        let source = source.ok_or(FaultKind::NotFound)?;
        if let Some(known) = self.former.get(source) {
            return known;
        }
        let resolved = resolve(self.clients, source).await.map_err(|fault| fault.kind);
        self.former.insert(source.clone(), resolved.clone());
        resolved
    }

    pub async fn origin(&self, wanted: &Wanted, machine: &Launched<'_>) -> Option<Origin> {
        let label = match &machine.source {
            Some(Source::Template { version, .. }) => format!("template v{version}"),
            Some(Source::Configuration(name)) => format!("launch configuration {name}"),
            None => "a former launch configuration".to_owned(),
        };
        Some(match self.former(machine.source.as_ref()).await {
            // rollcage cannot roll back here: returning to the old template version would not
            // restore an image that comes from an SSM parameter or an override, or a machine type.
            Ok(former)
                if former.image_can_change
                    || !wanted.overrides.is_empty()
                    || wanted.dropped_type(machine).is_some() =>
            {
                Origin {
                    label: format!("{label} with {}", machine.image?),
                    rollback: Rollback::OnlyByOwner,
                }
            }
            Ok(former) => {
                Origin { label, rollback: Rollback::Possible(former.template, former.version) }
            }
            Err(FaultKind::NotFound) => Origin { label, rollback: Rollback::Deleted },
            Err(_) => Origin { label, rollback: Rollback::OnlyByOwner },
        })
    }
}

impl Wanted {
    /// Returns the machine's type if the mixed instances policy no longer lists it. A change to
    /// that list creates no new template version.
    fn dropped_type<'a>(&self, machine: &Launched<'a>) -> Option<&'a str> {
        machine
            .machine_type
            .filter(|has| !self.types.is_empty() && self.types.iter().all(|each| each != has))
    }

    pub fn weight_of(&self, machine_type: Option<&str>) -> u32 {
        machine_type.and_then(|name| self.weights.get(name)).copied().unwrap_or(1)
    }

    fn for_machine(&self, machine: &Launched) -> &Result<Resolved, String> {
        let applies = |(machine_type, resolved): &&(Option<String>, Result<Resolved, String>)| {
            match machine_type {
                Some(machine_type) => machine.machine_type == Some(machine_type),
                // This override selects machine types by attributes, so match it by the template
                // that the machine was launched from.
                None => machine
                    .source
                    .as_ref()
                    .zip(resolved.as_ref().ok())
                    .is_some_and(|(has, want)| is_from(has, want)),
            }
        };
        self.overrides.iter().find(applies).map_or(&self.base, |(_, resolved)| resolved)
    }

    pub fn spec(&self) -> Spec {
        let all = || {
            [&self.base]
                .into_iter()
                .chain(self.overrides.iter().map(|(_, resolved)| resolved))
                .flatten()
        };
        let image = |each: &Resolved| {
            each.image
                .clone()
                .filter(|_| each.image_can_change)
                .map(|image| format!(" {image}"))
                .unwrap_or_default()
        };
        let id = all()
            .map(|each| format!("{} {}{}", each.template, each.version.unwrap_or(0), image(each)));
        let label = all().map(|each| each.label() + &image(each)).collect::<Vec<_>>().join(" + ");
        Spec {
            id: id.chain(BTreeSet::from_iter(self.types.clone())).collect::<Vec<_>>().join(", "),
            label: if label.is_empty() { "no template".to_owned() } else { label },
        }
    }

    pub fn template(&self) -> Option<Template> {
        self.base.as_ref().ok().map(|base| base.template.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_may_go_away_is_kept_for_one_read_only() {
        let source = Source::Configuration("old".to_owned());
        let known = |read: &FormerSources<'_>| read.get(&source).and_then(Result::err);
        for (kind, lasts) in [
            (FaultKind::Throttled, false),
            (FaultKind::LoginExpired, false),
            (FaultKind::Denied, false),
            (FaultKind::NotFound, true),
        ] {
            let cache = Cache::default();
            let read = FormerSources::new(&cache);
            read.insert(source.clone(), Err(kind));
            assert_eq!(known(&read), Some(kind));
            assert_eq!(known(&FormerSources::new(&cache)), lasts.then_some(kind));
        }
    }
}
