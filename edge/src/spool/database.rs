//! The spool's SQLite file: its format, and its check.

use std::path::Path;

use anyhow::{Result, ensure};
use rangemap::RangeMap;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, ffi, params};
use sidewire_service::{
    BadInput,
    delivery::{Batch, Origin},
};

use super::{
    files,
    legend::Legend,
    sealed::{checksum, unseal},
    state::State,
    version1::unseal_state,
};

pub(super) const FILE: &str = "spool.db";
/// The newest spool format that this program reads, and the one that it writes.
const FORMAT_VERSION: u32 = 2;
const SCHEMA: &str = "
    -- Each `json` starts with its checksum.
    CREATE TABLE state (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE legends (bundle INTEGER PRIMARY KEY, json TEXT NOT NULL);
    -- One row a commit, until none of its samples waits. `batch` is a BatchRecord.
    CREATE TABLE commits (
      end_seq INTEGER PRIMARY KEY, first_seq INTEGER NOT NULL, accepted_at INTEGER NOT NULL,
      batch BLOB NOT NULL, checksum INTEGER NOT NULL
    );";
/// The columns that [`Commit::read`] expects.
pub(super) const SELECT_COMMITS: &str =
    "SELECT end_seq, first_seq, accepted_at, batch, checksum FROM commits";
/// What a commit takes besides its batch.
pub(super) const ROW_BYTES: u64 = 40;

/// What a check of the file found wrong with it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Damage(String);

fn extended_code(error: &anyhow::Error) -> Option<i32> {
    Some(error.downcast_ref::<rusqlite::Error>()?.sqlite_error()?.extended_code.get())
}

pub(super) fn is_damage(error: &anyhow::Error) -> bool {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    use ffi::{SQLITE_IOERR_CORRUPTFS, SQLITE_IOERR_READ, SQLITE_IOERR_SHORT_READ};
    let Some(sqlite) = error.downcast_ref::<rusqlite::Error>() else { return error.is::<Damage>() };
    let unreadable = matches!(
        extended_code(error),
        Some(SQLITE_IOERR_SHORT_READ | SQLITE_IOERR_READ | SQLITE_IOERR_CORRUPTFS)
    );
    // Without a code, a cell had the wrong type. `Unknown` is a missing table or column.
    unreadable
        || matches!(
            sqlite.sqlite_error_code(),
            None | Some(DatabaseCorrupt | NotADatabase | Unknown)
        )
}

/// SQLite reports a quota or a limit on a file's size as a failed write.
pub(super) fn is_full_disk(error: &anyhow::Error) -> bool {
    matches!(extended_code(error), Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE))
}

/// Creates, opens or upgrades the file.
pub(super) fn connect(path: &Path) -> Result<Connection> {
    let mut database = Connection::open(path)?;
    // An exclusive lock needs no shared-memory file, so the spool opens on a full disk.
    database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -512")?;
    let version: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version <= FORMAT_VERSION,
        BadInput(format!(
            "its format version {version} is newer than this program's {FORMAT_VERSION}. \
             Upgrade Sidewire"
        ))
    );
    if version < FORMAT_VERSION {
        if version == 0 {
            database.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        let upgrade = database.transaction()?;
        if version == 0 {
            upgrade.execute_batch(SCHEMA)?;
        }
        upgrade.execute_batch(files::SCHEMA)?;
        upgrade.pragma_update(None, "user_version", FORMAT_VERSION)?;
        upgrade.commit()?;
    }
    database.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 100;
         PRAGMA journal_size_limit = 524288",
    )?;
    Ok(database)
}

/// A row of `commits`.
pub(super) struct Commit {
    pub(super) batch: Batch,
    pub(super) accepted_at: i64,
}

impl Commit {
    /// Fails if the row is damaged.
    pub(super) fn read(row: &Row<'_>) -> Result<Self> {
        let (end_seq, first_seq, accepted_at, bytes, sum): (i64, i64, i64, Vec<u8>, i64) =
            row.try_into()?;
        ensure!(checksum(&bytes) == sum, Damage("a checksum is wrong".into()));
        let batch = Batch::from_bytes(&bytes).map_err(Damage)?;
        let numbered_alike = batch.seqs() == (first_seq as u64..end_seq as u64);
        ensure!(numbered_alike, Damage("a commit has the wrong numbers".into()));
        Ok(Self { batch, accepted_at })
    }

    /// Returns the bytes that it takes.
    pub(super) fn insert(database: &Connection, batch: &Batch, accepted_at: i64) -> Result<u64> {
        let bytes = batch.to_bytes();
        let seqs = batch.seqs();
        let row = params![seqs.end as i64, seqs.start as i64, accepted_at, bytes, checksum(&bytes)];
        database.prepare_cached("REPLACE INTO commits VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        Ok(bytes.len() as u64 + ROW_BYTES)
    }
}

pub(super) fn read_state(database: &Connection) -> Result<Option<State>> {
    let line: Option<String> =
        database.query_row("SELECT json FROM state", [], |row| row.get(0)).optional()?;
    let state = line.map(|line| unseal_state(&line).ok_or(Damage("its state is wrong".into())));
    Ok(state.transpose()?)
}

/// A file that is sound throughout.
pub(super) struct Checked {
    pub(super) database: Connection,
    /// A new file has none.
    pub(super) state: Option<State>,
    /// The samples in its commits.
    pub(super) held: RangeMap<u64, Origin>,
}

/// Reads the whole file, a row at a time.
pub(super) fn check(path: &Path) -> Result<Checked> {
    let database = connect(path)?;
    let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", Damage(verdict.replace('\n', " ")));

    let mut held = RangeMap::new();
    for commit in database.prepare(SELECT_COMMITS)?.query_and_then([], Commit::read)? {
        let batch = commit?.batch;
        held.insert(batch.seqs(), batch.origin);
    }
    for line in database.prepare("SELECT json FROM legends")?.query_map([], |row| row.get(0))? {
        let line: String = line?;
        ensure!(unseal::<Legend>(&line).is_some(), Damage("a bundle's labels are wrong".into()));
    }
    Ok(Checked { state: read_state(&database)?, database, held })
}
