//! The `report` command, which prints a roll's report as Markdown, HTML or JSON.

mod html;
mod markdown;
mod sections;

use super::{
    archive,
    args::{Format, ReportFormat},
    failure::{CommandResult, Exit, Failure},
    output::{emit, json},
    wiring::Config,
};
use crate::roll::Report;

pub async fn print(
    config: &Config,
    roll: Option<&str>,
    format: Option<ReportFormat>,
) -> CommandResult {
    let (log, mut records) = (archive::find(config, roll).await?, Vec::new());
    log.replay(|record, _| records.push(record))?;
    let report = Report::of(log.roll(), &records);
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
