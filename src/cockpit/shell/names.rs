//! Fitting names into columns.

use std::collections::BTreeSet;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::fleet::printable;

/// Pads `text`, or cuts its end, so that it is exactly `width` columns wide.
pub fn fit(text: &str, width: usize) -> String {
    cut(&printable(text), width, width.saturating_sub(1))
}

/// Makes each name exactly `width` columns wide. Long names are all cut at the same position, which
/// is chosen so that they stay as different as possible.
pub fn fit_apart<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<String> {
    let names: Vec<_> = names.into_iter().map(printable).collect();
    let cut_at = |head| names.iter().map(|name| cut(name, width, head)).collect::<Vec<_>>();
    let long: Vec<_> = names.iter().map(|name| name.width() > width).collect();
    if !long.contains(&true) {
        return cut_at(0);
    }
    let merit = |head: &usize| {
        let all = cut_at(*head);
        let shortened: Vec<_> =
            all.iter().zip(&long).filter(|(_, long)| **long).map(|(name, _)| name).collect();
        let differences = shortened
            .windows(2)
            .map(|pair| pair[0].chars().zip(pair[1].chars()).filter(|(a, b)| a != b).count());
        (
            all.iter().collect::<BTreeSet<_>>().len(),
            differences.sum::<usize>(),
            width - head.abs_diff(width / 2),
        )
    };
    cut_at((0..width).max_by_key(merit).unwrap_or(0))
}

/// If `text` is too long, keeps its first `head` columns, then an ellipsis, then as much of its end
/// as fits. Pads the result to `width`.
fn cut(text: &str, width: usize, head: usize) -> String {
    fn take<'a>(letters: impl Iterator<Item = &'a str>, mut room: usize) -> usize {
        let fitting = letters.map_while(|letter| {
            room = room.checked_sub(letter.width())?;
            Some(letter.len())
        });
        fitting.sum()
    }
    let kept = match width {
        _ if text.width() <= width => text.to_owned(),
        0 => String::new(),
        _ => {
            let (start, end) = (
                take(text.graphemes(true), head),
                take(text.graphemes(true).rev(), width - 1 - head),
            );
            format!("{}…{}", &text[..start], &text[text.len() - end..])
        }
    };
    let padding = " ".repeat(width.saturating_sub(kept.width()));
    kept + &padding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_tells_names_apart_is_kept() {
        let apart = |names: [&str; 2]| fit_apart(names, 11).join(" ");
        assert_eq!(apart(["nodes-eu-west-1a", "nodes-eu-west-1b"]), "nodes…st-1a nodes…st-1b");
        assert_eq!(
            apart(["general-a.example.com", "general-b.example.com"]),
            "general-a…m general-b…m"
        );
        assert_eq!(
            apart(["aks-pool-vmss001234567", "aks-pool-vmss007654321"]),
            "aks…1234567 aks…7654321"
        );
    }

    #[test]
    fn wide_and_joined_characters_are_not_split() {
        assert_eq!(fit("节点组东京", 6), "节点… ");
        assert_eq!(fit("e\u{301}e\u{301}e\u{301}", 2), "e\u{301}…");
        assert!((0..12).all(|width| {
            fit_apart(["👩‍🔧节点组-a", "x"], width).iter().all(|name| name.width() == width)
        }));
    }
}
