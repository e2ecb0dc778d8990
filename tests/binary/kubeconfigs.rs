//! Unusual kubeconfigs and proxy settings, each given to the real kubectl and to rollcage.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{forecast::fleet, lab::arm::merge};

const CLOSED_PORT: &str = "http://127.0.0.1:1";

#[tokio::test]
#[ignore = "needs the lab"]
async fn whatever_kubectl_reads_works_and_what_it_refuses_gets_its_file_and_cause() {
    let lab = fleet(1, 1).await;
    let (home, server) = (lab.home.path(), format!("127.0.0.1:{}", lab.plane.port));
    let write = |name: &str, text: &str| {
        fs::write(home.join(name), text).unwrap();
        home.join(name).display().to_string()
    };
    let usual = fs::read_to_string(lab.plane.kubeconfig("watcher")).unwrap();
    let edited = |name: &str, cluster: Value, user: Value| {
        let mut config: Value = serde_json::from_str(&usual).unwrap();
        merge(&mut config["clusters"][0]["cluster"], &cluster);
        if !user.is_null() {
            config["users"][0]["user"] = user;
        }
        write(name, &config.to_string())
    };
    let good = write("good", &usual);
    let after = |name: &str, first: &str| format!("{}:{good}", write(name, first));
    let authority = BASE64_STANDARD.encode(fs::read(home.join("certs/apiserver.crt")).unwrap());
    let wrapped: Vec<_> = authority.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    write("token", "secret-of-watcher\n");
    write(
        "plugin",
        r#"echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "secret-of-watcher"}}'"#,
    );
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": [home.join("plugin"), ""], "env": null, "installHint": "", "interactiveMode": "IfAvailable"});
    let none = Value::Null;
    let accepted = [
        (format!("{}:{good}::{good}", home.join("missing").display()), None),
        (after("empty", ""), None),
        (after("blank", "current-context: \"\"\nclusters: null\npreferences: {}"), None),
        (
            after(
                "unused",
                "contexts: [{name: old, context: {user: x}}, {name: bare}]\nusers: [{name: x, user: null}]",
            ),
            None,
        ),
        (after("twice", "current-context: other\ncurrent-context: lab"), None),
        (after("extended", "extensions: [{name: tool, extension: null}]"), None),
        (
            write(
                "windows",
                &format!(
                    "\u{feff}{}",
                    serde_saphyr::to_string(&serde_json::from_str::<Value>(&usual).unwrap())
                        .unwrap()
                        .replace('\n', "\r\n")
                ),
            ),
            None,
        ),
        (
            edited(
                "relative",
                json!({"certificate-authority": "certs/apiserver.crt"}),
                json!({"tokenFile": "token"}),
            ),
            None,
        ),
        (edited("both", json!({}), json!({"token": "stale", "tokenFile": "token"})), None),
        (
            edited(
                "unset",
                json!({"proxy-url": "", "certificate-authority-data": "", "tls-server-name": ""}),
                json!({"token": "", "client-key": "", "exec": plugin}),
            ),
            None,
        ),
        (
            edited(
                "wrapped",
                json!({"certificate-authority": null, "certificate-authority-data": wrapped.join("\n")}),
                none.clone(),
            ),
            None,
        ),
        (edited("slash", json!({"server": format!("https://{server}/")}), none.clone()), None),
        (good.clone(), Some([("HTTPS_PROXY", CLOSED_PORT), ("NO_PROXY", "example.com,, ")])),
    ];
    let refused = [
        (write("broken", "clusters:\n- name: a\n  token: 'secret-of-file\n x: ["), None, "line"),
        (
            edited("unread", json!({}), json!({"tokenFile": "gone"})),
            None,
            "`tokenFile` that cannot be read",
        ),
        (
            edited("typed", json!({}), json!({"exec": "secret-of-file"})),
            None,
            "has an invalid `exec`",
        ),
        (
            edited("proxied", json!({"proxy-url": CLOSED_PORT}), none),
            Some([("NO_PROXY", "*"); 2]),
            "unreachable",
        ),
    ];
    let kubectl = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|folder| folder.join("kubectl"))
        .find(|path: &PathBuf| path.exists())
        .unwrap();
    let accepted = accepted.into_iter().map(|(files, proxy)| (files, proxy, None));
    for (files, proxy, cause) in
        accepted.chain(refused.map(|(files, proxy, cause)| (files, proxy, Some(cause))))
    {
        let mut status = lab.rollcage("watcher", "status").env("KUBECONFIG", &files);
        for (name, value) in proxy.into_iter().flatten() {
            status = status.env(name, value);
        }
        let code = i32::from(cause.is_some());
        let theirs = status.clone().instead(kubectl.clone(), &["get", "nodes"]).run().await;
        assert_eq!(theirs.code, Some(code), "kubectl with {files}: {theirs:?}");
        let ours = status.run().await;
        assert_eq!(ours.code, Some(code), "{files}: {ours:?}");
        let is_explained = |cause| {
            ours.stderr.contains(cause) && (proxy.is_some() || ours.stderr.contains(&files))
        };
        assert!(
            cause.is_none_or(is_explained) && !ours.stderr.contains("secret-of"),
            "{files}: {ours:?}"
        );
    }
}
