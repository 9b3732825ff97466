//! What the first rows of delimited text show of it.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, BufRead},
};

use csv::{ByteRecord, ReaderBuilder};

use crate::{
    error::{Error, Result},
    formats::text::{Arrival, Text},
    missing,
    number::{self, Doubt, Reading},
    options::{Decimal, InputOptions},
};

/// The dialect is judged from at most this much of the file.
const HEAD_BYTES: usize = 1 << 18;
/// Where rows come gradually, no more lines than this are waited for.
const MOST_LINES_AWAITED: u64 = 20;

pub(super) fn builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

fn cell(row: &ByteRecord, column: usize) -> &str {
    row.get(column).and_then(|cell| str::from_utf8(cell).ok()).unwrap_or_default().trim()
}

/// Whether `text` starts as a number, a date or a quantity does.
pub(super) fn is_figure(text: &str) -> bool {
    text.trim_start_matches(['-', '+', '.']).starts_with(|letter: char| letter.is_ascii_digit())
}

/// The first rows, as one delimiter splits them.
pub(super) struct Head {
    pub(super) delimiter: u8,
    /// None is blank.
    rows: Vec<ByteRecord>,
    /// The most frequent number of cells, and how many rows have it.
    width: usize,
    agreeing: usize,
}

/// The bytes that a [`Head`] was made from, which the text no longer has.
pub(super) struct Start {
    pub(super) bytes: Vec<u8>,
    pub(super) head: Head,
}

impl Start {
    /// Reads the first rows. Of gradual ones, it takes no more than it must wait for.
    pub(super) fn read(
        text: &mut Text,
        arrival: Arrival,
        name: &str,
        options: &InputOptions,
    ) -> Result<Self> {
        let delimiters = match options.read.delimiter {
            None => b",|;\t".to_vec(),
            Some(delimiter) if delimiter.is_ascii() => vec![delimiter as u8],
            Some(_) => return Err(Error::new("--delimiter", "it must be an ASCII character")),
        };
        // A tie goes to the later delimiter: commas also turn up inside numbers.
        let judge = |bytes: &[u8]| {
            let heads = delimiters.iter().map(|&delimiter| Head::split(bytes, delimiter));
            heads
                .max_by_key(|head| (head.width > 1, head.agreeing))
                .filter(|head| !head.rows.is_empty())
        };

        let mut bytes = Vec::new();
        let mut judged = 0;
        while take_more(text, &mut bytes).map_err(|error| Error::new(name, error))? {
            let whole_lines =
                bytes.iter().rposition(|byte| b"\n\r".contains(byte)).map_or(0, |at| at + 1);
            if bytes.len() >= HEAD_BYTES && whole_lines > 0 {
                let head = judge(&bytes[..whole_lines]);
                return Self::of(bytes, head, name);
            }
            if bytes.len() >= HEAD_BYTES {
                break;
            }
            if arrival == Arrival::Gradual
                && std::mem::replace(&mut judged, whole_lines) < whole_lines
            {
                let head = judge(&bytes[..whole_lines]);
                if head.as_ref().is_some_and(|head| head.shows_a_data_row(options)) {
                    return Self::of(bytes, head, name);
                }
            }
        }
        let head = judge(&bytes);
        Self::of(bytes, head, name)
    }

    fn of(bytes: Vec<u8>, head: Option<Head>, name: &str) -> Result<Self> {
        let head = head.ok_or_else(|| Error::new(name, "there are no rows: the file is empty"))?;
        Ok(Self { bytes, head })
    }
}

/// Adds what one read gives. Returns false at the end.
fn take_more(text: &mut Text, bytes: &mut Vec<u8>) -> io::Result<bool> {
    let more = text.fill_buf()?;
    let count = more.len();
    bytes.extend(more);
    text.consume(count);
    Ok(count > 0)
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

    /// Whether the rows are past the header: the last has a figure and is about as wide as the one
    /// above it.
    fn shows_a_data_row(&self, options: &InputOptions) -> bool {
        let has_figure = |row: &ByteRecord| (0..row.len()).any(|at| is_figure(cell(row, at)));
        match &self.rows[..] {
            _ if !options.columns.is_empty() => true,
            [.., above, last] => {
                let is_alike = last.len().abs_diff(above.len()) <= 1;
                let is_wide = above.len() > 1 && last.len() == above.len() && filled(above) > 1;
                is_alike && has_figure(last)
                    || is_wide
                    || self.rows.len() as u64 > MOST_LINES_AWAITED
            }
            _ => false,
        }
    }

    /// The rows above the header: a title or a note, much narrower than the table.
    pub(super) fn title_rows(&self) -> usize {
        let narrow = |row: &ByteRecord| 2 * filled(row) <= self.width || row.len() + 1 < self.width;
        self.rows.iter().position(|row| !narrow(row)).unwrap_or(0)
    }

    /// The decimal mark, if the cells prove one and only one.
    pub(super) fn decimal(&self) -> Option<Decimal> {
        let cells = self.rows.iter().flatten().filter_map(|cell| str::from_utf8(cell).ok());
        let mut marks = cells.filter_map(|cell| number::evidence(cell.trim()));
        marks.next().filter(|first| marks.all(|mark| mark == *first))
    }

    /// The head without its first `count` rows, which are not data.
    pub(super) fn data(&self, count: usize) -> DataRows<'_> {
        DataRows { delimiter: self.delimiter, rows: self.rows.get(count..).unwrap_or_default() }
    }
}

/// The first rows of data.
pub(super) struct DataRows<'a> {
    delimiter: u8,
    rows: &'a [ByteRecord],
}

impl DataRows<'_> {
    fn column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| cell(row, column)).filter(|text| !missing::is_usual(text))
    }

    /// Whether most of the column's cells are numbers, dates or quantities.
    pub(super) fn holds_figures(&self, column: usize) -> bool {
        2 * self.column(column).filter(|text| is_figure(text)).count() > self.column(column).count()
    }

    /// For a file that proves no decimal mark.
    pub(super) fn doubt(&self, column: usize) -> Doubt {
        let is_under_a_thousand =
            |text: &str| text.parse::<i16>().is_ok_and(|n| (1..1000).contains(&n.unsigned_abs()));
        if self.column(column).any(|text| number::evidence(text) == Some(Decimal::Point)) {
            Doubt::None
        } else if self.delimiter == b';' {
            Doubt::Always
        } else if self.column(column).any(is_under_a_thousand) {
            Doubt::WithTrailingZero
        } else {
            Doubt::None
        }
    }

    /// How many of the first rows look like names or units: they have words where the rows below
    /// have numbers, and no figure anywhere.
    pub(super) fn leading_words(&self, named_missing: &missing::MissingValues) -> usize {
        const MOST: usize = 4;
        let has_figure = |row: &ByteRecord| (0..row.len()).any(|at| is_figure(cell(row, at)));
        let count = self.rows.iter().take(MOST + 1).position(has_figure).unwrap_or(0);
        let (leading, below) = self.rows.split_at(count);
        let is_number = |text: &str| number::read(text, None) != Reading::Text;
        let has_word_over_numbers = |row: &ByteRecord| {
            (0..row.len()).any(|at| {
                let mut under = below
                    .iter()
                    .take(20)
                    .map(|row| cell(row, at))
                    .filter(|text| !missing::is_usual(text));
                let word = cell(row, at);
                !missing::is_usual(word)
                    && !named_missing.has_text(word)
                    && !is_number(word)
                    && under.next().is_some_and(is_number)
                    && under.all(is_number)
            })
        };
        if leading.iter().any(has_word_over_numbers) { count } else { 0 }
    }

    /// Whether each row has one more cell than the header's `names`, and starts with a name of its
    /// own in quotes. `bytes` are the head's.
    pub(super) fn have_row_names(&self, names: usize, bytes: &[u8]) -> bool {
        let is_quoted = |row: &ByteRecord| {
            let from = row.position().map_or(0, |position| position.byte() as usize);
            bytes[from..].trim_ascii_start().starts_with(b"\"")
        };
        let mut seen = HashSet::new();
        // A quoted time starts the rows of many loggers, and names none.
        let is_name = |row: &ByteRecord| is_quoted(row) && !cell(row, 0).contains(':');
        self.rows
            .iter()
            .all(|row| row.len() == names + 1 && is_name(row) && seen.insert(cell(row, 0)))
            && self.column(names).next().is_some()
    }
}
