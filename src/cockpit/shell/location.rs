//! Showing which cloud account and kube context a screen or a dialog is about.

use ratatui::{style::Stylize, text::Line};
use unicode_width::UnicodeWidthStr;

use super::theme::text;
use crate::fleet::ClusterLocation;

/// Returns the header row with the account and the kube context, or `None` if neither is known.
pub fn header_row(location: &ClusterLocation, width: u16) -> Option<Line<'static>> {
    let mut row = Line::default();
    for (label, value) in location.account_and_context() {
        row.push_span(format!("{}{label} ", if row.spans.is_empty() { " " } else { "  " }).dim());
        let room = usize::from(width).saturating_sub(row.width() + 1);
        row.push_span(text(keep_end(value, room)));
    }
    (!row.spans.is_empty()).then_some(row)
}

/// Shortens a name by cutting its start. Context names often differ only at the end, as the ARNs of
/// EKS clusters do.
fn keep_end(name: &str, room: usize) -> String {
    if name.width() <= room {
        return name.to_owned();
    }
    let mut ends = name.char_indices().map(|(at, _)| &name[at..]);
    format!("…{}", ends.find(|end| end.width() < room).unwrap_or_default())
}

/// Returns the first lines of a dialog: the cluster, account and context, then the fields in
/// `more`, then an empty line. No value is shortened.
pub fn dialog_fields(
    location: &ClusterLocation,
    more: &[(&'static str, String)],
) -> Vec<Line<'static>> {
    let cluster = Some(("cluster", location.cluster.as_ref())).filter(|(_, name)| !name.is_empty());
    let own = cluster.into_iter().chain(location.account_and_context());
    let own = own.map(|(label, value)| (label[..1].to_uppercase() + &label[1..], value));
    let more = more.iter().map(|(label, value)| ((*label).to_owned(), value.as_str()));
    let fields: Vec<_> = own.chain(more).collect();
    let Some(width) = fields.iter().map(|(label, _)| label.len()).max() else { return Vec::new() };
    let lines =
        fields.iter().map(|(label, value)| Line::from(text(format!("{label:width$}  {value}"))));
    lines.chain([Line::default()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_and_the_end_of_a_long_context_fit_in_80_columns() {
        let location = ClusterLocation {
            cloud: "azure".to_owned(),
            account: Some("0a1b2c3d-0000-4000-8000-00000000c0de".into()),
            context: Some("admin@payments-westeurope-production".to_owned()),
            ..ClusterLocation::default()
        };
        assert_eq!(
            header_row(&location, 80).unwrap().to_string(),
            " subscription 0a1b2c3d-0000-4000-8000-00000000c0de  context …teurope-production"
        );
        assert_eq!(header_row(&ClusterLocation::default(), 80), None);
    }
}
