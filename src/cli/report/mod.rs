//! The `report` command, which prints a roll's report as Markdown, HTML or JSON.

mod html;
mod markdown;
mod sections;

use std::{path::Path, time::Duration};

use tokio::time::timeout;

use super::{
    archive,
    args::{Format, ReportFormat},
    failure::{CommandResult, Exit, Failure},
    output::{emit, json},
    wiring::Config,
};
use crate::roll::{Report, Roll};

const CLUSTER_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

pub async fn print(
    config: &Config,
    roll: Option<&str>,
    format: Option<ReportFormat>,
) -> CommandResult {
    let (log, mut records) = (archive::find(config, roll).await?, Vec::new());
    log.replay(|record, _| records.push(record))?;
    let mut report = Report::of(log.roll(), &records);
    let is_file = roll.is_some_and(|it| Path::new(it).is_file());
    if !is_file && (report.resume.is_some() || report.undo.is_some()) {
        let flags = flags_for(config, log.roll()).await.unwrap_or_default();
        report.resume.iter_mut().chain(&mut report.undo).for_each(|it| it.push_str(&flags));
    }
    match (format, config.format) {
        (Some(ReportFormat::Json), _) | (None, Format::Json) => {
            json(&report);
            Ok(Exit::Done)
        }
        (Some(ReportFormat::Html), _) => emit(
            html::render(&report).map_err(|error| Failure::new(Exit::Failed, error))?.as_bytes(),
        ),
        _ => emit(markdown::render(&report).as_bytes()),
    }
}

/// A command is copied from the record later, when another context may be current. So it names this one,
/// if that is known to be the roll's cluster.
async fn flags_for(config: &Config, roll: &Roll) -> Option<String> {
    let recorded = roll
        .driver_settings
        .identity
        .uid
        .as_ref()
        .filter(|_| !config.driver_settings.cloud_only)?;
    let kube = config.cluster().await.ok()?;
    let uid = timeout(CLUSTER_ANSWERS_WITHIN, kube.uid()).await.ok()?.ok()??;
    (uid == *recorded).then(|| config.flags_for_others(kube.context().map(String::from)))
}
