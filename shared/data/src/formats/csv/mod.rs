//! Delimited text.

use std::sync::Arc;

use super::{
    Opened,
    text::{Arrival, Text, skip_leading_nuls},
};
use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    number::Doubt,
    options::InputOptions,
    time::{Stated, TimeReader, stated_zone},
};

mod body;
mod head;
mod rows;

use body::{Body, plain_cells};
use head::{Start, is_figure};
use rows::CsvRows;

/// The rows that come before the data.
#[derive(Default)]
struct Preamble {
    names: Vec<String>,
    /// The header's line, or 0 if there is none.
    header_line: u64,
    /// Titles above the header, and units below it.
    others: Vec<Vec<String>>,
    /// All of them, the header included.
    rows: usize,
    /// The first row of data, where it had to be read to find the end of the others.
    first_data: Option<Result<u64>>,
}

impl Preamble {
    fn read(rows: &mut CsvRows, title_rows: usize, options: &InputOptions) -> Result<Self> {
        let mut preamble = Self { names: options.columns.clone(), ..Self::default() };
        while preamble.names.is_empty() {
            let Some(line) = rows.advance().transpose()? else {
                return Err(Error::new(&rows.name, "the file ends before its header"));
            };
            if options.read.header_line.map_or(preamble.rows == title_rows, |header| line >= header)
            {
                preamble.names =
                    rows.row.iter().map(|name| rows::unquoted(name).to_owned()).collect();
                preamble.header_line = line;
            } else {
                preamble.others.push(plain_cells(&rows.row));
            }
            preamble.rows += 1;
        }

        let Some(data_line) = options.data_line else { return Ok(preamble) };
        if data_line <= preamble.header_line {
            let cause = format!(
                "--data-line is {data_line}, but line {} is the header",
                preamble.header_line
            );
            return Err(Error::new(&rows.name, cause));
        }
        loop {
            match rows.advance() {
                Some(Ok(line)) if line < data_line => preamble.others.push(plain_cells(&rows.row)),
                first_data => return Ok(Self { first_data, ..preamble }),
            }
            preamble.rows += 1;
        }
    }

    /// A line beside the header that speaks of a zone other than UTC.
    fn zone_note(&self) -> Option<String> {
        self.others.iter().map(|cells| cells.join(" ")).find(|line| match stated_zone(line) {
            Some(Stated::Exactly(zone)) => {
                zone.to_fixed_offset().ok().is_none_or(|offset| !offset.is_zero())
            }
            Some(Stated::Vaguely) => true,
            None => false,
        })
    }
}

pub(crate) fn open(
    mut text: Text,
    arrival: Arrival,
    mut context: FileContext,
    options: &InputOptions,
) -> Result<Opened> {
    skip_leading_nuls(&mut text).map_err(|error| Error::new(&context.name, error))?;
    let Start { bytes, head } = Start::read(&mut text, arrival, &context.name, options)?;
    let mut rows = CsvRows::new(bytes.clone(), text, head.delimiter, &context.name);
    let mut preamble = Preamble::read(&mut rows, head.title_rows(), options)?;
    let data = head.data(preamble.rows);

    let words = data.leading_words(&context.missing);
    if words > 0 && options.data_line.is_none() && options.columns.is_empty() {
        return Err(words_below_the_header(&mut rows, words));
    }
    let header: Vec<String> = preamble.names.iter().map(|name| name.trim().to_owned()).collect();
    if options.row_names || data.have_row_names(header.len(), &bytes) {
        preamble.names.insert(0, String::new());
    }

    let width = preamble.names.len();
    context.columns = Columns::new(&preamble.names);
    context.times = Arc::new(TimeReader::new(options, preamble.zone_note()));
    context.decimal = context.decimal.or_else(|| head.decimal());
    if context.decimal.is_none() {
        let doubts: Vec<Doubt> = (0..width).map(|column| data.doubt(column)).collect();
        if doubts.iter().any(|&doubt| doubt != Doubt::None) {
            context.doubts = doubts;
        }
    }

    // A row of data can equal a header of numbers.
    let mut repeatable = preamble.others;
    if !header.iter().all(|name| name.is_empty() || is_figure(name)) {
        repeatable.push(plain_cells(&header.into()));
    }
    let columns = Some(context.columns.clone());
    let open_line = rows.open_line.clone();
    let body = Body {
        rows,
        context: Arc::new(context),
        arrival,
        preamble: repeatable,
        holds_figures: (0..width).map(|column| data.holds_figures(column)).collect(),
        next: preamble.first_data,
        warned_of_totals: false,
    };
    Ok(Opened { columns, records: Box::new(body), open_line })
}

/// The next `count` rows look like names or units.
fn words_below_the_header(rows: &mut CsvRows, count: usize) -> Error {
    let lines: Vec<u64> = std::iter::from_fn(|| rows.advance()?.ok()).take(count + 1).collect();
    let first = lines.first().copied().unwrap_or_default();
    let data_line = lines.last().copied().unwrap_or_default();
    let cause = "it has words where the rows below have numbers, as a row of units does";
    Error::new(format!("{}, row {first}", rows.name), cause).advise(format!(
        "Pass --data-line {data_line}, and --header-line if the names are on another line, or \
         --missing if the words mean no value"
    ))
}
