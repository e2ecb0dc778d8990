//! The calls of the fake EKS and SSM.

use std::sync::{Arc, Weak};

use axum::{
    extract::State,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    super::{CLUSTER, arm::merge, observer::is_announced},
    record::{Eks, Loss},
    update,
};

/// The status, the exception and the message.
type Refusal = (u16, &'static str, String);

fn invalid(message: &str) -> Refusal {
    (400, "InvalidParameterException", message.to_owned())
}

fn missing(what: &str) -> Refusal {
    (404, "ResourceNotFoundException", format!("No such {what}."))
}

pub async fn serve(
    State(eks): State<Weak<Eks>>,
    method: Method,
    uri: Uri,
    body: String,
) -> Response {
    let (eks, body) = (eks.upgrade().unwrap(), serde_json::from_str(&body).unwrap_or_default());
    let is_write = method == Method::POST && uri.path() != "/";
    if let Some(kube) = eks.kube.get().filter(|_| is_write) {
        let is_recorded = is_announced(kube).await;
        eks.moto
            .observer
            .lock()
            .unwrap()
            .check(is_recorded, format!("{uri} is not an open write in the cluster copy"));
    }
    let mut answer = answer(&eks, &uri, body);
    let loss = eks.state().next_loss.take_if(|_| is_write && answer.is_ok());
    match loss {
        Some(Loss::ServerError) => answer = Err((500, "ServerException", "scripted".to_owned())),
        Some(Loss::NoReply) => {
            drop(eks);
            return std::future::pending().await;
        }
        None => {}
    }
    match answer {
        Ok(reply) => {
            eks.state().last_reply = reply.clone();
            reply.to_string().into_response()
        }
        Err((status, exception, message)) => (
            StatusCode::from_u16(status).unwrap(),
            [("x-amzn-errortype", exception)],
            json!({"message": message}).to_string(),
        )
            .into_response(),
    }
}

fn answer(eks: &Arc<Eks>, uri: &Uri, body: Value) -> Result<Value, Refusal> {
    let path: Vec<_> = uri.path().split('/').filter(|part| !part.is_empty()).collect();
    let query = |key: &str| {
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.into_owned())
    };
    if let ["clusters", CLUSTER, "node-groups", name, call] = path[..]
        && !eks.state().is_denied
    {
        return start_update(eks, name, call, body);
    }
    let state = eks.state();
    Ok(match path[..] {
        [] => {
            let names = body["Names"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
            let (known, unknown): (Vec<_>, Vec<_>) =
                names.partition(|name| state.parameters.contains_key(*name));
            let known: Vec<_> = known
                .into_iter()
                .map(
                    |name| json!({"Name": name, "Type": "String", "Value": state.parameters[name]}),
                )
                .collect();
            json!({"Parameters": known, "InvalidParameters": unknown})
        }
        _ if state.is_denied => {
            return Err((403, "AccessDeniedException", "not authorized".to_owned()));
        }
        ["clusters", CLUSTER] => {
            json!({"cluster": {"name": CLUSTER, "status": "ACTIVE", "version": state.cluster_version}})
        }
        // Each page has two names.
        ["clusters", CLUSTER, "node-groups"] => {
            let first = query("nextToken").map_or(0, |token| token.parse().unwrap());
            let names: Vec<_> = state.groups.keys().skip(first).take(2).collect();
            json!({"nodegroups": names, "nextToken": (first + 2 < state.groups.len()).then(|| (first + 2).to_string())})
        }
        ["clusters", CLUSTER, "node-groups", name] => {
            json!({"nodegroup": state.groups.get(name).ok_or(missing("node group"))?})
        }
        ["clusters", CLUSTER, "updates", id] if query("nodegroupName").is_some() => {
            json!({"update": state.updates.iter().find(|(_, update)| update["id"] == id).ok_or(missing("update"))?.1})
        }
        _ => return Err(missing("resource")),
    })
}

fn start_update(eks: &Arc<Eks>, name: &str, call: &str, request: Value) -> Result<Value, Refusal> {
    let mut state = eks.state();
    state.writes.push(request.clone());
    let token = request["clientRequestToken"].as_str().unwrap().to_owned();
    if let Some((_, update)) = state.updates.iter().find(|(known, _)| *known == token) {
        return Ok(json!({"update": update}));
    }
    let mut record = state.groups.get(name).ok_or(missing("node group"))?.clone();
    if record["status"] == "UPDATING" {
        return Err((
            409,
            "ResourceInUseException",
            "The node group has an update in progress.".to_owned(),
        ));
    } else if !(33..=126).contains(&token.len()) {
        return Err(invalid("The token must have between 33 and 126 characters."));
    }
    let (number, is_of_version) = (state.updates.len(), call == "update-version");
    if is_of_version {
        record = updated(record, &request, state.cluster_version)?;
        tokio::spawn(update::replace_machines(
            eks.clone(),
            number,
            record,
            request["force"] == true,
        ));
    } else {
        let mut asked = request["scalingConfig"].clone();
        // EKS applies the desired size "whenever this parameter changes".
        if asked["desiredSize"] == record["scalingConfig"]["desiredSize"] {
            asked["desiredSize"] = Value::Null;
        }
        merge(&mut record["scalingConfig"], &request["scalingConfig"]);
        if !["minSize", "desiredSize", "maxSize"]
            .map(|key| record["scalingConfig"][key].as_u64())
            .is_sorted()
            || record["scalingConfig"]["maxSize"] == 0
        {
            return Err(invalid("The sizes are out of order."));
        }
        tokio::spawn(update::resize(eks.clone(), number, record, asked));
    }
    let kind = if is_of_version { "VersionUpdate" } else { "ConfigUpdate" };
    let update = json!({"id": format!("update-{number}"), "status": "InProgress", "type": kind, "errors": []});
    state.updates.push((token, update.clone()));
    state.group(name)["status"] = "UPDATING".into();
    Ok(json!({"update": update}))
}

/// The record that the group has after the update.
fn updated(mut record: Value, request: &Value, cluster_version: &str) -> Result<Value, Refusal> {
    let (template, version) = (&request["launchTemplate"], &request["version"]);
    if template["id"].is_string() && template["name"].is_string() {
        return Err(invalid("Give the template's ID or its name, and not both."));
    } else if template.is_object() && template["id"] != record["launchTemplate"]["id"] {
        return Err(invalid("The template cannot be changed."));
    } else if template.is_object() {
        record["launchTemplate"]["version"] = template["version"].clone();
    }
    if record["amiType"] == "CUSTOM" {
        let has_version = version.is_string() || request["releaseVersion"].is_string();
        return if has_version {
            Err(invalid("A custom image takes no version."))
        } else {
            Ok(record)
        };
    }
    // With no version, this takes the worse of the two things that the reference says.
    let version = version.as_str().unwrap_or(cluster_version);
    let release = request["releaseVersion"].as_str().unwrap_or_default();
    if (version != cluster_version && record["version"] != version) || !release.starts_with(version)
    {
        return Err(invalid(
            "The version must be the cluster's or the group's, and the release one of that version.",
        ));
    }
    (record["version"], record["releaseVersion"]) = (version.into(), release.into());
    Ok(record)
}
