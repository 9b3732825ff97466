//! Where side history, results and the marks that deduplicate them are kept.

use std::{fs::File, ops::Range, path::PathBuf, sync::Arc};

use prost::Message;
use sidewire_proto::v1::{ListResultsRequest, ListResultsResponse, SideRow, StoredResult};
use sidewire_service::BadInput;

use crate::Result;

mod redis;
mod run;
mod sqlite;
#[cfg(test)]
mod tests;

pub(crate) use run::{Run, Source};

/// The newest store format that this program reads, and the one that it writes.
const FORMAT_VERSION: u32 = 1;
/// The time of a side row that has none. It sorts before every other.
pub(crate) const ALWAYS: i64 = i64::MIN;
/// A stored answer is looked up for a sample at most this far behind the newest.
const REPLAY_SAMPLES: u64 = 1 << 16;
/// Entries that one step of paging or of retention looks at.
const STEP: usize = 10_000;

/// The side row that holds from `from` until just before `until`, or the lack of one.
#[derive(Debug, PartialEq)]
pub(crate) struct Found {
    pub(crate) json: Option<String>,
    pub(crate) from: i64,
    pub(crate) until: i64,
}

/// The side rows written since some version.
pub(crate) struct Changes {
    pub(crate) version: u64,
    /// `None` if there are too many to list.
    pub(crate) keys: Option<Vec<String>>,
}

/// One connection. A write has reached the disk when it returns.
pub(crate) trait Store: Send {
    /// Fails if the store cannot take writes.
    fn probe(&mut self) -> Result<()>;

    /// Prepares for a clean shutdown.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    /// A later row replaces one with the same key and time.
    fn put_side(&mut self, rows: &[SideRow]) -> Result<()>;

    /// Each key's latest row at or before the time.
    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>>;

    /// What other processes may have written since the version `seen`.
    fn changes(&mut self, _seen: Option<u64>) -> Result<Changes> {
        Ok(Changes { version: 0, keys: Some(Vec::new()) })
    }

    /// The number after the source's last stored sample.
    fn next_seq(&mut self, source: &Source) -> Result<u64>;

    /// Stores each run's samples from its source's `next_seq` on, and returns what that was.
    fn append(&mut self, runs: &[Run]) -> Result<Vec<u64>>;

    /// The source's recent results in `seqs`, in order. Each stored run links to the source's
    /// run before it, so this needs no index.
    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>>;

    fn page(&mut self, request: &ListResultsRequest) -> Result<ListResultsResponse>;

    /// Deletes some results that were stored before a time, and says whether more may be left.
    fn expire_results(&mut self, before: i64) -> Result<bool>;

    /// Deletes some side rows that were replaced before a time. Start `from` the empty string,
    /// and go on from what is returned.
    fn expire_side(&mut self, before: i64, from: &str) -> Result<Option<String>>;
}

pub(crate) enum Address {
    /// With the lock that keeps a second service out, whose writes the cache would miss.
    Sqlite(PathBuf, Arc<File>),
    Redis(::redis::Client, String),
}

impl Address {
    pub(crate) fn open(store: &str, name: &str) -> anyhow::Result<Self> {
        if !store.contains("://") {
            return Ok(Self::Sqlite(store.into(), sqlite::prepare(store.as_ref())?.into()));
        }
        // The address may hold a password, so the message does not repeat it.
        let client = ::redis::Client::open(store).map_err(|_| {
            BadInput("--store must be a file, or redis://[:PASSWORD@]HOST:PORT".into())
        })?;
        let address = Self::Redis(client, name.to_owned());
        match address.connect()?.probe() {
            Err(crate::Error::Invalid(cause)) => Err(BadInput(cause).into()),
            _ => Ok(address),
        }
    }

    pub(crate) fn connect(&self) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::Sqlite(path, lock) => Box::new(sqlite::Sqlite::connect(path, Arc::clone(lock))?),
            Self::Redis(client, name) => Box::new(redis::Redis::new(client.clone(), name)),
        })
    }
}

fn too_new(version: u32) -> String {
    format!(
        "the store's format version {version} is newer than this program's {FORMAT_VERSION}. Upgrade Sidewire"
    )
}

/// Both stores' cursors are two numbers.
fn parse_cursor(cursor: &str) -> Result<(u64, u64)> {
    let numbers = cursor
        .split_once('-')
        .and_then(|(a, b)| Some((u64::try_from(a.parse::<i64>().ok()?).ok()?, b.parse().ok()?)));
    numbers
        .or(cursor.is_empty().then_some((0, 0)))
        .ok_or_else(|| crate::Error::Invalid(format!("{cursor:?} is not a cursor")))
}

/// A page of results, as it fills.
struct Page<'a> {
    request: &'a ListResultsRequest,
    response: ListResultsResponse,
    bytes: usize,
}

impl<'a> Page<'a> {
    fn new(request: &'a ListResultsRequest) -> Self {
        Self {
            request,
            response: ListResultsResponse { cursor: request.cursor.clone(), ..Default::default() },
            bytes: 0,
        }
    }

    /// Takes the result if the filters let it through, and says whether there is room for more.
    fn offer(&mut self, mut result: StoredResult) -> bool {
        let ListResultsRequest { device, since, until, limit, probabilities, .. } = self.request;
        self.response.cursor.clone_from(&result.cursor);
        if (device.is_empty() || *device == result.device)
            && (since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX)).contains(&result.time)
        {
            result.probabilities.retain(|_| *probabilities);
            self.bytes += result.encoded_len();
            self.response.results.push(result);
        }
        self.response.results.len() < *limit as usize && self.bytes < 2 << 20
    }
}
