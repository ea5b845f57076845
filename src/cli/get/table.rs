//! Aligned columns that can be printed a row at a time.

use crate::cli::output::plain;

const GAP: usize = 3;

/// The widths so far. A later row may widen a column, as in kubectl's watches.
pub struct Table(Vec<usize>);

impl Table {
    pub fn fitting(rows: &[Vec<String>]) -> Self {
        let mut table = Self(Vec::new());
        rows.iter().for_each(|row| table.widen(row));
        table
    }

    pub fn line(&mut self, row: &[String]) -> String {
        self.widen(row);
        let cells = row
            .iter()
            .zip(&self.0)
            .map(|(cell, width)| plain(cell) + &" ".repeat(width + GAP - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned()
    }

    fn widen(&mut self, row: &[String]) {
        self.0.resize(self.0.len().max(row.len()), 0);
        self.0.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
}
