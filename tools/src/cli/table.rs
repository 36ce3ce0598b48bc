//! Aligned columns, for any number of rows.

use std::io::{self, Write};

use crate::base::text;

/// The first rows set the widths. Later ones are printed as they come.
const ROWS_HELD_MAX: usize = 200;
const CELL_CHARACTERS_MAX: usize = 240;

/// Call [`row`](Self::row) any number of times, then [`finish`](Self::finish).
pub(super) struct Table<W, const COLUMNS: usize> {
    out: W,
    held: Vec<[String; COLUMNS]>,
    widths: [usize; COLUMNS],
    rows: usize,
}

impl<W: Write, const COLUMNS: usize> Table<W, COLUMNS> {
    pub fn new(out: W, headings: [&str; COLUMNS]) -> Self {
        Self {
            out,
            held: vec![headings.map(str::to_owned)],
            widths: [0; COLUMNS],
            rows: 0,
        }
    }

    /// Adds a row. Its cells may hold anything.
    pub fn row(&mut self, cells: [&str; COLUMNS]) -> io::Result<()> {
        self.held
            .push(cells.map(|cell| text::excerpt(cell, CELL_CHARACTERS_MAX)));
        self.rows += 1;
        if self.rows >= ROWS_HELD_MAX {
            self.print_held()?;
        }
        Ok(())
    }

    /// Prints the rest. A table without rows prints nothing.
    pub fn finish(mut self) -> io::Result<()> {
        if self.rows > 0 {
            self.print_held()?;
        }
        self.out.flush()
    }

    fn print_held(&mut self) -> io::Result<()> {
        for row in &self.held {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        for row in self.held.drain(..) {
            let line: String = (row.iter().zip(self.widths))
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
