//! Splits delimited text into rows of cells.

use std::io::{self, Cursor, Read};

use csv::{StringRecord, Terminator};

use super::head::builder;
use crate::{
    error::{Error, Result},
    formats::{
        RECORD_TOO_LONG,
        text::{Lines, OpenLine, Text},
    },
    limits,
};

pub(super) struct CsvRows {
    reader: csv::Reader<io::Take<Box<dyn Read + Send>>>,
    /// The one that `advance` last read.
    pub(super) row: StringRecord,
    pub(super) name: String,
    pub(super) open_line: OpenLine,
    ended: bool,
}

impl CsvRows {
    /// Reads `start`, and then `rest`.
    pub(super) fn new(start: Vec<u8>, rest: Text, delimiter: u8, name: &str) -> Self {
        // A row then always ends just after a line feed, which is what the parser counts lines by.
        let ending = if start.contains(&b'\n') { Terminator::Any(b'\n') } else { Terminator::CRLF };
        let lines = Lines::new(Cursor::new(start).chain(rest));
        let open_line = lines.open_line.clone();
        let bytes: Box<dyn Read + Send> = Box::new(lines);
        let reader = builder(delimiter).terminator(ending).from_reader(bytes.take(0));
        Self { reader, row: StringRecord::new(), name: name.to_owned(), open_line, ended: false }
    }

    /// Reads the next row that is not blank, and returns its line.
    pub(super) fn advance(&mut self) -> Option<Result<u64>> {
        while !self.ended {
            self.reader.get_mut().set_limit(limits::RECORD_BYTES as u64);
            let read = self.reader.read_record(&mut self.row);
            // Where lines end in a bare carriage return, only rows are counted.
            let line = (self.reader.position().line() - 1).max(self.reader.position().record());
            let too_long = self.reader.get_ref().limit() == 0;
            self.ended =
                too_long || read.as_ref().map_or_else(csv::Error::is_io_error, |more| !more);

            let place = || format!("{}, row {line}", self.name);
            return Some(match read {
                _ if too_long => Err(Error::fatal(place(), RECORD_TOO_LONG)),
                Ok(false) => break,
                Ok(true) if self.row.iter().all(|cell| cell.trim().is_empty()) => continue,
                Ok(true) if self.row.as_slice().as_bytes().contains(&0) => {
                    Err(Error::new(place(), "the row holds NUL bytes, as a power cut leaves them"))
                }
                Ok(true) => Ok(line),
                Err(error) if error.is_io_error() => Err(Error::fatal(place(), error)),
                Err(_) => {
                    Err(Error::new(place(), "the text is not UTF-8. Save the file as CSV in UTF-8"))
                }
            });
        }
        None
    }
}

/// After `, ` the parser leaves a cell's quotes in place.
pub(super) fn unquoted(cell: &str) -> &str {
    cell.strip_prefix(" \"").and_then(|rest| rest.trim_end().strip_suffix('"')).unwrap_or(cell)
}
