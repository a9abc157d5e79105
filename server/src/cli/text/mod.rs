//! Numbers and tables for a terminal.

pub(super) mod stacks;

use std::io::{self, Write};

/// A name from a recording, with nothing in it that a terminal would act on.
pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Writes nothing for an empty one.
pub(super) fn write_note(out: &mut dyn Write, note: &str) -> io::Result<()> {
    match note {
        "" => Ok(()),
        _ => writeln!(out, "  Note: {}", plain(note)),
    }
}

/// Columns of figures, aligned right, and then one of text.
pub(super) struct TextTable {
    rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn new(headings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            rows: vec![headings.into_iter().map(Into::into).collect()],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// A row with only the last column.
    pub fn note(&mut self, text: String) {
        let mut cells = vec![String::new(); self.rows[0].len() - 1];
        cells.push(text);
        self.rows.push(cells);
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.rows[0].len() - 1).map(width).collect();
        for row in &self.rows {
            let figures: String = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("  {cell:>width$}"))
                .collect();
            writeln!(
                out,
                "{}",
                plain(&format!("{figures}  {}", row[widths.len()])).trim_end()
            )?;
        }
        Ok(())
    }
}
