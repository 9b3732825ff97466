//! Turns the rows below a header into records, and leaves out those that are not data.

use std::sync::Arc;

use csv::StringRecord;

use super::{
    head::is_figure,
    rows::{CsvRows, unquoted},
};
use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    formats::text::Arrival,
    record::Record,
    value::Value,
};

/// What a row of totals starts with.
const TOTALS: [&str; 9] =
    ["total", "totals", "grand total", "subtotal", "sum", "gesamt", "summe", "totale", "totaal"];
/// The same, but these are also plausible categories.
const SUMMARIES: [&str; 4] = ["all", "average", "mean", "avg"];

pub(super) struct Body {
    pub(super) rows: CsvRows,
    pub(super) context: Arc<FileContext>,
    pub(super) arrival: Arrival,
    /// The header and the rows around it, which come again where files were joined.
    pub(super) preamble: Vec<Vec<String>>,
    /// For each column, whether it holds numbers or dates.
    pub(super) holds_figures: Vec<bool>,
    /// A row that has been read ahead, and is still in `rows`.
    pub(super) next: Option<Result<u64>>,
    pub(super) warned_of_totals: bool,
}

/// A row's cells, without what joining files or padding rows adds.
pub(super) fn plain_cells(row: &StringRecord) -> Vec<String> {
    let plain =
        |cell| unquoted(cell).trim().trim_start_matches('\u{feff}').trim_matches('"').to_owned();
    let mut cells: Vec<String> = row.iter().map(plain).collect();
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

fn is_among(words: &[&str], cell: &str) -> bool {
    let cell = cell.strip_suffix(':').unwrap_or(cell);
    words.iter().any(|word| word.len() == cell.len() && cell.eq_ignore_ascii_case(word))
}

impl Body {
    fn place(&self, line: u64) -> String {
        format!("{}, row {line}", self.context.name)
    }

    fn record(&self, line: u64) -> Result<Record> {
        let row = &self.rows.row;
        let names = self.context.columns.names();
        // A delimiter at the end of a line adds a cell that means nothing.
        if row.len() > names.len()
            && row.iter().skip(names.len()).any(|cell| !cell.trim().is_empty())
        {
            let cause = format!("the row has {} cells, and the header {}", row.len(), names.len());
            let advice = "Fix the row, or pass --delimiter, --header-line or --row-names";
            return Err(Error::new(self.place(line), cause).advise(advice));
        }
        let mut values = Vec::with_capacity(names.len());
        values.extend(row.iter().take(names.len()).map(|cell| Value::text(unquoted(cell))));
        if names[values.len()..].iter().all(String::is_empty) {
            values.resize(names.len(), Value::Missing);
        }
        Ok(Record::new(&self.context, line, values))
    }

    /// Whether the row repeats the header or a row beside it. A header that has the same names in
    /// another order holds for the rows after it.
    fn is_header_again(&mut self) -> bool {
        let first =
            self.rows.row.get(0).unwrap_or_default().trim_start_matches(['\u{feff}', '"', ' ']);
        let starts_alike =
            |cell: &String| first.starts_with(cell.as_str()) && cell.is_empty() == first.is_empty();
        if is_figure(first) || !self.preamble.iter().flatten().any(starts_alike) {
            return false;
        }
        let cells = plain_cells(&self.rows.row);
        if self.preamble.contains(&cells) {
            self.take_order_of(cells);
            return true;
        }
        self.take_order_of(cells)
    }

    /// Returns whether `cells` are the header's names.
    fn take_order_of(&mut self, cells: Vec<String>) -> bool {
        let columns = &self.context.columns;
        let order = cells.iter().map(|name| columns.position(name).ok());
        let Some(order) = order.collect::<Option<Vec<usize>>>() else { return false };
        if !(0..columns.names().len()).all(|at| order.contains(&at)) {
            return false;
        }
        self.holds_figures = order.iter().map(|&at| self.holds_figures[at]).collect();
        let context = Arc::make_mut(&mut self.context);
        context.doubts = order.iter().filter_map(|&at| context.doubts.get(at).copied()).collect();
        context.columns = Columns::new(cells);
        true
    }

    /// Whether the row is one of totals. Where the word could be a category, only the last row is.
    fn is_totals(&mut self, line: u64) -> bool {
        let mut cells =
            self.rows.row.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty());
        let Some((column, word)) = cells.next() else { return false };
        let is_total = is_among(&TOTALS, word);
        if !is_total && !is_among(&SUMMARIES, word) {
            return false;
        }
        if self.holds_figures.get(column) == Some(&true) {
            return true;
        }
        if !is_total || !cells.all(|(_, cell)| is_figure(cell) || is_among(&TOTALS, cell)) {
            return false;
        }
        if self.arrival == Arrival::AtOnce && !self.warned_of_totals {
            self.next = self.rows.advance();
            if self.next.is_none() {
                return true;
            }
        }
        if !std::mem::replace(&mut self.warned_of_totals, true) {
            tracing::warn!(
                "{}: it looks like a row of totals, but counts as data (said once)",
                self.place(line)
            );
        }
        false
    }
}

impl Iterator for Body {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        loop {
            let line = match self.next.take().or_else(|| self.rows.advance())? {
                Ok(line) => line,
                Err(error) => return Some(Err(error)),
            };
            if self.is_header_again() {
                continue;
            }
            let record = self.record(line);
            if !self.is_totals(line) {
                return Some(record);
            }
            tracing::warn!("{}: the totals are left out", self.place(line));
        }
    }
}
