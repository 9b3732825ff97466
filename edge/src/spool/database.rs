//! The spool's SQLite file: its format, its check, and the salvage of a damaged one.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, ffi, params};
use sidewire_data::Time;
use sidewire_service::BadInput;

use super::state::{State, checksum};

pub(super) const FILE: &str = "spool.db";
const REPAIRED: &str = "repaired.db";
/// The newest spool format that this program reads, and the one that it writes.
const FORMAT_VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE state (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE legends (bundle INTEGER PRIMARY KEY, json TEXT NOT NULL);
    -- One row a commit. `batch` is a sidewire.v1.Batch with nothing left to an Open.
    CREATE TABLE commits (
      end_seq INTEGER PRIMARY KEY, first_seq INTEGER NOT NULL, accepted_at INTEGER NOT NULL,
      batch BLOB NOT NULL, checksum INTEGER NOT NULL
    );";

/// What a check of the file found wrong with it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Damage(String);

fn extended_code(error: &anyhow::Error) -> Option<i32> {
    Some(error.downcast_ref::<rusqlite::Error>()?.sqlite_error()?.extended_code.get())
}

fn is_damage(error: &anyhow::Error) -> bool {
    let sqlite = error.downcast_ref::<rusqlite::Error>().map(rusqlite::Error::sqlite_error_code);
    // Without a code, a cell had the wrong type. `Unknown` is a missing table or column.
    error.is::<Damage>()
        || matches!(
            extended_code(error),
            Some(
                ffi::SQLITE_IOERR_SHORT_READ | ffi::SQLITE_IOERR_READ | ffi::SQLITE_IOERR_CORRUPTFS
            )
        )
        || matches!(
            sqlite,
            Some(
                None | Some(
                    ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown
                )
            )
        )
}

/// SQLite reports a quota or a limit on a file's size as a failed write.
pub(super) fn is_full_disk(error: &anyhow::Error) -> bool {
    matches!(extended_code(error), Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE))
}

fn connect(path: &Path) -> Result<Connection> {
    let mut database = Connection::open(path)?;
    // An exclusive lock needs no shared-memory file, so the spool opens on a full disk.
    database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -512")?;
    match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => {
            database.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
            let creation = database.transaction()?;
            creation.execute_batch(SCHEMA)?;
            creation.pragma_update(None, "user_version", FORMAT_VERSION)?;
            creation.commit()?;
        }
        FORMAT_VERSION => {}
        newer => return Err(BadInput(format!("its format version {newer} is newer than this program's {FORMAT_VERSION}. Upgrade Sidewire")).into()),
    }
    database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 100; PRAGMA journal_size_limit = 524288")?;
    Ok(database)
}

fn state(database: &Connection) -> Result<Option<State>> {
    let json: Option<String> =
        database.query_row("SELECT json FROM state", [], |row| row.get(0)).optional()?;
    Ok(json
        .map(|json| serde_json::from_str(&json))
        .transpose()
        .map_err(|error| Damage(error.to_string()))?)
}

/// Reads the whole file, a row at a time.
fn checked(path: &Path) -> Result<(Connection, Option<State>)> {
    let database = connect(path)?;
    let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", Damage(verdict.replace('\n', " ")));
    let sound =
        |row: &rusqlite::Row<'_>| Ok(checksum(&row.get::<_, Vec<u8>>(0)?) == row.get::<_, i64>(1)?);
    for sound in database.prepare("SELECT batch, checksum FROM commits")?.query_map([], sound)? {
        ensure!(sound?, Damage("a checksum is wrong".into()));
    }
    let state = state(&database)?;
    Ok((database, state))
}

/// Opens the database in `directory`, and returns its state if it has one. What can be read from a
/// damaged file is copied to a new one. The damaged file is set aside only once that copy is whole,
/// so a repair can be interrupted at any point.
pub(super) fn open(directory: &Path, mark: Option<&State>) -> Result<(Connection, Option<State>)> {
    let (path, repaired) = (directory.join(FILE), directory.join(REPAIRED));
    let aside = directory.join(format!("damaged-{}.db", Time::now().millis()));
    if path.exists() || !repaired.exists() {
        fs::remove_file(&repaired).ok();
        let damage = match checked(&path) {
            Err(error) if is_damage(&error) => error,
            sound => return sound,
        };
        repair(&path, &repaired, mark)
            .inspect_err(|_| drop(fs::remove_file(&repaired)))
            .with_context(|| format!("it is damaged ({damage}), and is repaired by a copy"))?;
        tracing::error!(
            "{} is damaged ({damage}). It is set aside as {}",
            path.display(),
            aside.display()
        );
        fs::rename(&path, &aside)?;
    }
    fs::rename(path.with_extension("db-wal"), aside.with_extension("db-wal")).ok();
    fs::rename(&repaired, &path)?;
    checked(&path)
}

fn repair(damaged: &Path, repaired: &Path, mark: Option<&State>) -> Result<()> {
    let mut database = connect(repaired)?;
    // Without a log, the one file is the whole copy.
    database.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = FULL")?;
    let old = Connection::open_with_flags(damaged, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // With this, SQLite reads what is left of a file that is shorter than its header says.
    old.execute_batch("PRAGMA writable_schema = ON; PRAGMA locking_mode = EXCLUSIVE").ok();
    let Some(mut known) = [state(&old).ok().flatten(), mark.cloned()]
        .into_iter()
        .flatten()
        .max_by_key(|state| (state.high, state.released))
    else {
        tracing::error!("the spool's samples, if it held any, are lost. A new epoch starts");
        return Ok(());
    };
    let copy = database.transaction()?;
    (known.next, known.bytes) = (known.released, 0);
    match salvage(&old, &copy, &mut known).map_err(anyhow::Error::from) {
        Err(error) if is_full_disk(&error) => return Err(error),
        Err(error) => tracing::debug!("the salvage stopped: {error}"),
        Ok(()) => {}
    }
    copy.execute("REPLACE INTO state VALUES (1, ?)", [known.json()])?;
    Ok(copy.commit()?)
}

/// Copies commits until one cannot be read. A file's samples must stay without a gap, so that
/// the file can restore the rest.
fn salvage(old: &Connection, new: &Connection, state: &mut State) -> rusqlite::Result<()> {
    for legend in old
        .prepare("SELECT bundle, json FROM legends")?
        .query_map([], |row| <(i64, String)>::try_from(row))?
    {
        new.execute("INSERT INTO legends VALUES (?, ?)", legend?)?;
    }
    let mut commits = old.prepare("SELECT end_seq, first_seq, accepted_at, batch, checksum FROM commits WHERE end_seq > ? ORDER BY end_seq")?;
    for commit in commits
        .query_map([state.released as i64], |row| <(i64, i64, i64, Vec<u8>, i64)>::try_from(row))?
    {
        let (end, first, accepted_at, batch, sum) = commit?;
        let gap = (first as u64).saturating_sub(state.next);
        if checksum(&batch) == sum
            && (gap == 0 || state.file.is_none_or(|file| first as u64 <= file.first_seq))
        {
            new.execute(
                "INSERT INTO commits VALUES (?, ?, ?, ?, ?)",
                params![end, first, accepted_at, batch, sum],
            )?;
            if gap > 0 {
                tracing::error!("{gap} samples from number {} are lost", state.next);
            }
            (state.next, state.lost) = (end as u64, state.lost + gap);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_at_any_length_opens_with_only_sound_commits() {
        let directory = tempfile::tempdir().unwrap();
        let (database, _) = open(directory.path(), None).unwrap();
        let batch = vec![7; 10_000];
        for seq in 0..3 {
            let row = params![seq + 1, seq, batch, checksum(&batch)];
            database.execute("INSERT INTO commits VALUES (?, ?, 0, ?, ?)", row).unwrap();
        }
        drop(database);
        let whole = fs::read(directory.path().join(FILE)).unwrap();
        let mark = State { next: 3, high: 3, ..State::default() };
        let kept = |length: usize| {
            let directory = tempfile::tempdir().unwrap();
            fs::write(directory.path().join(FILE), &whole[..length]).unwrap();
            let (database, _) = open(directory.path(), Some(&mark)).unwrap();
            let mut query = database.prepare("SELECT batch FROM commits").unwrap();
            let rows = query.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
            rows.inspect(|row| assert_eq!(row.as_ref().unwrap(), &batch)).count()
        };
        let counts: Vec<usize> = (0..whole.len()).step_by(1500).map(kept).collect();
        assert!(counts.is_sorted(), "{counts:?}");
        assert_eq!((counts[0], kept(whole.len() - 1)), (0, 2));
    }
}
