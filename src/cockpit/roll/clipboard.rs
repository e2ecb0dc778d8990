//! The text that the copy keys put on the clipboard.

use super::{
    app::{App, Overlay},
    pages,
    status_text::{self, Sentence},
};
use crate::fleet::printable;

/// Returns the text to copy from the open page, the forecast, the latest error or the status box.
/// If that text has commands that fix a problem, only they are returned, unless `whole` is true.
pub fn text(app: &App, whole: bool) -> String {
    let forecast = app.snapshot.forecast.iter().filter(|_| app.overlay == Some(Overlay::Forecast));
    let findings: Vec<_> =
        forecast.flat_map(|forecast| forecast.all()).filter(|each| each.blocks()).collect();
    let page = app.open_page().map(|open_page| pages::of(app, &open_page.page));
    let (fixes, all) = match (page, app.errors.open().last()) {
        (Some(page), _) => {
            (Vec::from_iter(page.fix), page.rows.iter().map(|row| row.line.to_string()).collect())
        }
        _ if !findings.is_empty() => (
            findings.iter().filter_map(|each| each.fix.clone()).collect(),
            findings.iter().map(|each| each.message.clone()).collect(),
        ),
        (_, Some(error)) => (Vec::new(), vec![error.text.clone()]),
        _ => {
            let Sentence { title, lines, fix, .. } = status_text::of(app);
            (Vec::from_iter(fix), vec![format!("{title}. {}", lines.join(" "))])
        }
    };
    let lines = if whole || fixes.is_empty() { all } else { fixes };
    let mut lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    lines.dedup();
    lines.join("\n")
}
