//! Delimited text.

use std::{
    collections::BTreeMap,
    io::{Cursor, Read},
    sync::Arc,
};

use csv::{ByteRecord, ReaderBuilder, StringRecord, Terminator};

use super::{Opened, RECORD_TOO_LONG, Text};
use crate::{
    Columns, Decimal, Error, ReadOptions, Record, Result, Value, limits, number, record::Source,
};

/// The dialect is judged from this much of the file.
const HEAD_BYTES: u64 = 1 << 18;

fn builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// The first rows, as one delimiter splits them.
struct Head {
    delimiter: u8,
    rows: Vec<ByteRecord>,
    /// The most frequent number of cells, and how many rows have it.
    width: usize,
    agreeing: usize,
}

impl Head {
    fn split(bytes: &[u8], delimiter: u8) -> Self {
        let rows = builder(delimiter).from_reader(bytes).into_byte_records();
        let rows: Vec<_> = rows.map_while(Result::ok).filter(|row| filled(row) > 0).collect();
        let mut widths = BTreeMap::new();
        rows.iter().for_each(|row| *widths.entry(row.len()).or_insert(0) += 1);
        let (width, agreeing) = widths.into_iter().max_by_key(|&(_, n)| n).unwrap_or_default();
        Self { delimiter, rows, width, agreeing }
    }

    /// The rows above the header: a title or a note, much narrower than the table.
    fn title_rows(&self) -> usize {
        let narrow = |row: &ByteRecord| 2 * filled(row) <= self.width || row.len() + 1 < self.width;
        self.rows.iter().position(|row| !narrow(row)).unwrap_or(0)
    }

    /// The decimal mark, if the cells prove one and only one.
    fn decimal(&self) -> Option<Decimal> {
        let cells = self.rows.iter().flatten().filter_map(|cell| str::from_utf8(cell).ok());
        let mut marks = cells.filter_map(|cell| number::evidence(cell.trim()));
        marks.next().filter(|first| marks.all(|mark| mark == *first))
    }
}

pub(crate) fn open(mut text: Text, mut source: Source, options: &ReadOptions) -> Result<Opened> {
    let name = source.name.clone();
    let mut start = Vec::new();
    (&mut text).take(HEAD_BYTES).read_to_end(&mut start).map_err(|e| Error::new(&name, e))?;
    let delimiters = match options.delimiter {
        None => b",|;\t".to_vec(),
        Some(delimiter) if delimiter.is_ascii() => vec![delimiter as u8],
        Some(_) => return Err(Error::new("--delimiter", "it must be an ASCII character")),
    };
    // A tie goes to the later delimiter: commas also turn up inside numbers.
    let head = delimiters
        .into_iter()
        .map(|delimiter| Head::split(&start, delimiter))
        .max_by_key(|head| (head.width > 1, head.agreeing))
        .filter(|head| !head.rows.is_empty())
        .ok_or_else(|| Error::new(&name, "there are no rows: the file is empty"))?;
    source.decimal = source.decimal.or_else(|| head.decimal());

    // A row then always ends just after a line feed, which is what the parser counts lines by.
    let ending = if start.contains(&b'\n') { Terminator::Any(b'\n') } else { Terminator::CRLF };
    let bytes: Box<dyn Read + Send> = Box::new(Cursor::new(start).chain(text).chain(&b"\n"[..]));
    let reader = builder(head.delimiter).terminator(ending).from_reader(bytes.take(0));
    let mut rows = Rows { reader, row: StringRecord::new(), name, ended: false };
    let mut above = head.title_rows();
    loop {
        let Some(line) = rows.advance().transpose()? else {
            return Err(Error::new(&rows.name, "the file ends before its header"));
        };
        if options.header_line.map_or(above == 0, |header| line >= header) {
            break;
        }
        above = above.saturating_sub(1);
    }
    source.columns = Columns::new(&rows.row);
    let columns = source.columns.clone();
    let source = Arc::new(source);
    let records = std::iter::from_fn(move || {
        Some(rows.advance()?.and_then(|line| record(&source, line, &rows.row)))
    });
    Ok((Some(columns), Box::new(records)))
}

struct Rows {
    reader: csv::Reader<std::io::Take<Box<dyn Read + Send>>>,
    row: StringRecord,
    name: String,
    ended: bool,
}

impl Rows {
    /// Reads the next row that is not blank, and returns its line.
    fn advance(&mut self) -> Option<Result<u64>> {
        while !self.ended {
            self.reader.get_mut().set_limit(limits::RECORD_BYTES as u64);

            let read = self.reader.read_record(&mut self.row);
            // Where lines end in a bare carriage return, only rows are counted.
            let line = (self.reader.position().line() - 1).max(self.reader.position().record());
            let too_long = self.reader.get_ref().limit() == 0;
            self.ended =
                too_long || read.as_ref().map_or_else(csv::Error::is_io_error, |more| !more);
            let cause = match read {
                _ if too_long => RECORD_TOO_LONG.to_owned(),
                Ok(false) => break,
                Ok(true) if self.row.iter().all(|cell| cell.trim().is_empty()) => continue,
                Ok(true) => return Some(Ok(line)),
                Err(error) if error.is_io_error() => error.to_string(),
                Err(_) => "the text is not UTF-8. Save the file as CSV in UTF-8".to_owned(),
            };
            return Some(Err(Error::new(format!("{}, row {line}", self.name), cause)));
        }
        None
    }
}

fn record(source: &Arc<Source>, line: u64, row: &StringRecord) -> Result<Record> {
    let names = source.columns.names();
    // A delimiter at the end of a line adds a cell that means nothing.
    let short = names.iter().skip(row.len()).any(|name| !name.is_empty());
    let long = row.iter().skip(names.len()).any(|cell| !cell.trim().is_empty());
    if short || long {
        let cause = format!("the row has {} cells, and the header {}", row.len(), names.len());
        let error = Error::new(format!("{}, row {line}", source.name), cause);
        return Err(error.advise("Fix the row, or pass --delimiter or --header-line"));
    }
    let values = (0..names.len()).map(|at| Value::text(unquoted(row.get(at).unwrap_or(""))));
    Ok(Record::new(source, line, values.collect()))
}

/// After `, ` the parser leaves a cell's quotes in place.
fn unquoted(cell: &str) -> &str {
    cell.strip_prefix(" \"").and_then(|rest| rest.trim_end().strip_suffix('"')).unwrap_or(cell)
}
