//! Lays out a table, with as many of its columns as fit.

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::names::fit;

pub struct Column {
    pub header: String,
    pub cells: Vec<Span<'static>>,
    /// Columns with a lower rank get room first.
    pub rank: u8,
    pub is_number: bool,
}

impl Column {
    pub fn text(header: &str, rank: u8, cells: impl IntoIterator<Item = Span<'static>>) -> Self {
        Self {
            header: header.to_owned(),
            cells: cells.into_iter().collect(),
            rank,
            is_number: false,
        }
    }

    pub fn number(header: &str, rank: u8, cells: impl IntoIterator<Item = Span<'static>>) -> Self {
        Self { is_number: true, ..Self::text(header, rank, cells) }
    }

    pub fn width(&self) -> usize {
        self.cells.iter().map(Span::width).fold(self.header.width(), Ord::max)
    }

    /// Cuts the cells that are wider than this.
    pub fn at_most(mut self, width: usize) -> Self {
        for cell in self.cells.iter_mut().filter(|cell| cell.width() > width) {
            cell.content = fit(&cell.content, width).into();
        }
        self
    }
}

/// Returns the header, and then a line for each row. Columns with only empty cells are left out.
pub fn table(mut columns: Vec<Column>, width: usize) -> Vec<Line<'static>> {
    let rows = columns.first().map_or(0, |column| column.cells.len());
    columns.retain(|column| column.cells.iter().any(|cell| cell.width() > 0));
    let mut by_rank: Vec<_> = (0..columns.len()).collect();
    by_rank.sort_by_key(|index| columns[*index].rank);
    let (mut room, mut shown) = (width + 1, Vec::new());
    for index in by_rank {
        if let Some(left) = room.checked_sub(columns[index].width() + 1) {
            room = left;
            shown.push(index);
        }
    }
    shown.sort_unstable();
    let gap = if room >= shown.len() { "  " } else { " " };
    let mut lines = vec![Line::default(); rows + 1];
    for column in shown.into_iter().map(|index| &columns[index]) {
        let (width, cells) = (
            column.width(),
            [Span::raw(column.header.clone())].into_iter().chain(column.cells.clone()),
        );
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = Span::raw(" ".repeat(width - cell.width()));
            line.extend((!line.spans.is_empty()).then(|| Span::raw(gap)));
            line.extend(if column.is_number { [padding, cell] } else { [cell, padding] });
        }
    }
    lines
}
