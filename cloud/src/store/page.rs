//! Pages of results, and the cursors between them.

use std::fmt;

use super::run::StoredResult;
use crate::error::{Error, Result};

/// A page stays this far below the limit on a message.
const PAGE_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct PageQuery {
    /// Empty means from the first result.
    pub(crate) cursor: String,
    /// Empty means every device.
    pub(crate) device: String,
    pub(crate) since: Option<i64>,
    pub(crate) until: Option<i64>,
    pub(crate) limit: usize,
    pub(crate) probabilities: bool,
}

/// A place in the order in which results were stored. It never depends on a clock being right.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct Position {
    #[prost(uint64, tag = "1")]
    pub(super) major: u64,
    #[prost(uint64, tag = "2")]
    pub(super) minor: u64,
}

impl Position {
    pub(crate) fn of(cursor: &str) -> Result<Self> {
        Ok(Cursor::parse(cursor)?.unwrap_or_default().position)
    }
}

/// A place among the results of one history of one store.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Cursor {
    pub(super) position: Position,
    /// Names the history. It is 0 for format version 1, which had no such name.
    pub(super) history: u64,
}

impl Cursor {
    /// `None` for the empty cursor.
    pub(super) fn parse(text: &str) -> Result<Option<Self>> {
        let read = || {
            let mut parts = text.splitn(3, '-');
            let major = parts.next()?.parse::<i64>().ok()? as u64;
            let minor = parts.next()?.parse().ok()?;
            let history = parts.next().map_or(Ok(0), |name| u64::from_str_radix(name, 16)).ok()?;
            Some(Self { position: Position { major, minor }, history })
        };
        match read() {
            None if !text.is_empty() => Err(Error::Invalid(format!("{text:?} is not a cursor"))),
            cursor => Ok(cursor),
        }
    }

    pub(super) fn foreign(self) -> Error {
        Error::Invalid(format!(
            "the cursor {self} is from another history: the store has been restored or replaced \
             since. Read again without a cursor, with --since to pass over older samples"
        ))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.position.major, self.position.minor)?;
        if self.history == 0 { Ok(()) } else { write!(f, "-{:x}", self.history) }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    /// Each with the cursor that goes on from just after it.
    pub(crate) results: Vec<(StoredResult, String)>,
    /// Where the next page starts. A filter can leave a page empty before the end.
    pub(crate) cursor: String,
    pub(crate) end: bool,
}

/// A page, as it fills.
pub(super) struct PageBuilder<'a> {
    query: &'a PageQuery,
    results: Vec<(StoredResult, String)>,
    /// Just after the last result that was taken or passed over.
    reached: Option<Cursor>,
    bytes: usize,
}

impl<'a> PageBuilder<'a> {
    pub(super) fn new(query: &'a PageQuery) -> Self {
        Self { query, results: Vec::new(), reached: None, bytes: 0 }
    }

    pub(super) fn wants_device(&self, device: &str) -> bool {
        self.query.device.is_empty() || self.query.device == device
    }

    pub(super) fn pass_over(&mut self, after: Cursor) {
        self.reached = Some(after);
    }

    /// Takes the result, or passes over it if a filter says so. Returns false if the page is full.
    pub(super) fn offer(&mut self, mut result: StoredResult, after: Cursor) -> bool {
        let times = self.query.since.unwrap_or(i64::MIN)..self.query.until.unwrap_or(i64::MAX);
        if self.wants_device(&result.id.source.device) && times.contains(&result.time) {
            result.probabilities.retain(|_| self.query.probabilities);
            // Format version 1 stored a rejected code of any length.
            result.code.truncate(PAGE_BYTES);
            self.bytes += wire_bytes(&result);
            if self.bytes > PAGE_BYTES && !self.results.is_empty() {
                return false;
            }
            self.results.push((result, after.to_string()));
        }
        self.pass_over(after);
        self.results.len() < self.query.limit
    }

    pub(super) fn finish(self, end: bool) -> Page {
        let cursor = self.reached.map_or(self.query.cursor.clone(), |cursor| cursor.to_string());
        Page { results: self.results, cursor, end }
    }
}

/// No less than the result takes in a message.
fn wire_bytes(result: &StoredResult) -> usize {
    let texts = [&*result.id.source.device, &result.key, &result.label, &result.reason];
    let labels = result.probabilities.iter().map(|(label, _)| label.len() + 16);
    200 + result.code.len() + texts.map(str::len).into_iter().chain(labels).sum::<usize>()
}
