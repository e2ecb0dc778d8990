//! Renders a roll's report as GitHub-flavoured Markdown.

use super::sections::{self, Cell, Section};
use crate::{fleet::printable, roll::Report};

pub fn render(report: &Report) -> String {
    let title =
        format!("# Roll {} of {}\n", code(report.roll.as_ref()), code(report.cluster.as_ref()));
    [title]
        .into_iter()
        .chain(sections::of(report).iter().map(section))
        .collect::<Vec<_>>()
        .join("\n")
}

fn section(Section { title, header, rows, if_empty }: &Section) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let cell = |cell: &Cell| if cell.outside { code(&cell.text) } else { cell.text.clone() };
    let body = match if_empty.filter(|_| rows.is_empty()) {
        Some(words) => format!("{words}\n"),
        None => [line(header.clone()), line(vec!["---".to_owned(); header.len()])]
            .into_iter()
            .chain(rows.iter().map(|row| line(row.iter().map(cell).collect())))
            .collect(),
    };
    format!("## {title}\n\n{body}")
}

/// Wraps text in a code span. Backslash escapes would not stop GitHub from making links and
/// mentions.
fn code(text: &str) -> String {
    // Replace `|` instead of escaping it: renderers disagree about `\|` after another backslash.
    let text = printable(text).trim().replace('|', "¦");
    match text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0) {
        _ if text.is_empty() => text,
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_gets_out_of_a_code_span_or_its_cell() {
        assert_eq!(super::code("[a](b) @all <img>"), "`[a](b) @all <img>`");
        assert_eq!(super::code("a`` | **b**\n# c`"), "``` a`` ¦ **b** # c` ```");
    }
}
