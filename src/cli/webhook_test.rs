//! The `test-webhook` command.

use super::{
    failure::{CommandResult, Exit, Failure},
    output::done,
    wiring::Config,
};
use crate::hooks::{Post, PostKind};

pub async fn post(config: &Config) -> CommandResult {
    let webhook = config.hooks.webhook.as_ref().ok_or_else(|| {
        Failure::usage(
            "there is no webhook to test; set ROLLCAGE_WEBHOOK, or `webhook` in the settings",
        )
    })?;
    let cluster = config
        .target
        .cluster
        .clone()
        .or_else(|| config.context().map(Into::into))
        .unwrap_or("no cluster".into());
    let message = format!(
        "a test message from {}. Nothing is happening in the cluster.",
        config.driver_settings.driver
    );
    webhook.post(&Post { cluster, kind: PostKind::Test, message, roll: None }).await.map_err(
        |why| {
            Failure::new(
                Exit::Failed,
                format!("the test message was not delivered: {why}. Check the webhook's URL."),
            )
        },
    )?;
    done(config.format, "posted", "The webhook has accepted a test message.")
}
