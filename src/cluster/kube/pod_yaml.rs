//! A pod's YAML for the screen, without the values that may be secrets.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

const HIDDEN: &str = "[hidden]";
/// mysql, redis-cli and curl take a password with these.
const SECRET_FLAGS: [&str; 3] = ["-p", "-a", "-u"];
/// A flag, variable or annotation whose name has one of these words may hold a secret.
const SECRET_WORDS: [&str; 9] =
    ["webhook", "secret", "token", "pass", "pwd", "key", "credential", "auth", "dsn"];

pub fn lines(pod: &Pod) -> Vec<String> {
    let mut object = serde_json::to_value(pod).unwrap_or_default();
    if let Some(meta) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        meta.remove("managedFields");
    }
    hide_in(&mut object);
    let text = serde_saphyr::to_string(&object).unwrap_or_else(|error| format!("# {error}"));
    text.lines().map(String::from).collect()
}

fn may_be_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn hide_in(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_in),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, value)| match (key.as_str(), value) {
                // No name shows reliably that such a value is harmless.
                ("env" | "httpHeaders", Value::Array(pairs)) => pairs
                    .iter_mut()
                    .filter_map(|pair| pair.get_mut("value"))
                    .for_each(|it| *it = HIDDEN.into()),
                ("args" | "command", Value::Array(words)) => hide_arguments(words),
                ("annotations" | "options" | "volumeAttributes", Value::Object(all)) => {
                    // Tools keep a copy of the whole spec in an annotation, as JSON or YAML.
                    let has_secret = |name: &str, text: &str| {
                        may_be_secret(name)
                            || may_be_secret(text)
                            || text.contains("env") && text.contains("value")
                            || has_login(text)
                    };
                    let secrets = all
                        .iter_mut()
                        .filter(|(name, text)| has_secret(name, text.as_str().unwrap_or_default()));
                    secrets.for_each(|(_, text)| *text = HIDDEN.into());
                }
                // A program's last words are often its configuration.
                ("terminated", Value::Object(end)) => {
                    end.get_mut("message").into_iter().for_each(|it| *it = HIDDEN.into())
                }
                (_, value) => hide_in(value),
            })
        }
        Value::String(text) if has_login(text) || has_secret_query(text) => *text = HIDDEN.into(),
        _ => {}
    }
}

/// True for `postgres://user:password@host`, `https://token@host` and `user:password@tcp(host)`.
fn has_login(text: &str) -> bool {
    // An image can be `name:tag@sha256:…`.
    text.split_once('@')
        .is_some_and(|(login, host)| login.contains(':') && !host.starts_with("sha256:"))
}

fn has_secret_query(text: &str) -> bool {
    text.split_once('?').is_some_and(|(_, query)| query.contains('=') && may_be_secret(query))
}

fn hide_arguments(words: &mut [Value]) {
    let mut follows_secret_flag = false;
    for word in words {
        let text = word.as_str().unwrap_or_default().to_owned();
        let is_one_word = !text.contains(char::is_whitespace);
        let is_bare_flag = is_one_word && text.starts_with('-') && !text.contains('=');
        let short_flag = SECRET_FLAGS.into_iter().find(|flag| text.starts_with(flag));
        let is_command_line = text
            .split_whitespace()
            .skip(1)
            .any(|word| SECRET_FLAGS.iter().any(|flag| word.starts_with(flag)));
        if let Some(flag) = short_flag.filter(|flag| text != *flag && !follows_secret_flag) {
            *word = format!("{flag}{HIDDEN}").into();
        } else if !is_bare_flag
            && (is_command_line || follows_secret_flag || may_be_secret(&text) || has_login(&text))
        {
            let flag =
                text.split_once('=').filter(|(flag, _)| is_one_word && flag.starts_with('-'));
            *word = flag.map_or(HIDDEN.to_owned(), |(flag, _)| format!("{flag}={HIDDEN}")).into();
        }
        follows_secret_flag = is_bare_flag && (may_be_secret(&text) || short_flag == Some(&text));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_that_may_be_secrets_are_hidden_and_their_names_are_kept() {
        let container = json!({
            "name": "c",
            "env": [{"name": "DB", "value": "hunter1"}, {"name": "REF", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}],
            "args": ["--port=80", "--password=hunter2", "--api-key", "hunter3", "postgres://u:hunter4@db", "export TOKEN=hunter5; run", "-phunter8", "-a", "hunter9", "curl -u u:hunter10 x", "--db=u:hunter11@tcp(h)/d", "--webhook-url=https://chat.example/hunter12"],
            "image": "app:1@sha256:00",
            "livenessProbe": {"httpGet": {"port": 80, "path": "/health?token=hunter13"}},
            "readinessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "Authorization", "value": "hunter6"}]}},
        });
        let annotations = json!({"team": "shop", "kubectl.kubernetes.io/last-applied-configuration": r#"{"env":[{"value":"hunter7"}]}"#});
        let volumes = json!([{"name": "v", "csi": {"driver": "d", "volumeAttributes": {"password": "hunter14"}}, "gitRepo": {"repository": "https://hunter15@git.example/r"}}]);
        let pod = json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes, "initContainers": [container], "containers": [container]}});
        let yaml = lines(&serde_json::from_value(pod).unwrap()).join("\n");
        assert!(!yaml.contains("hunter"), "{yaml}");
        for kept in [
            "name: DB",
            "secretKeyRef",
            "--port=80",
            "--password=[hidden]",
            "--api-key",
            "team: shop",
            "app:1@sha256:00",
        ] {
            assert!(yaml.contains(kept), "no {kept} in {yaml}");
        }
    }
}
