//! What a spool remembers of its input files, in bounded space.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    progress::FileProgress,
    sealed::{seal, unseal},
};

/// Past these, the ones that have gone unused the longest are forgotten.
pub(crate) const MOST_FILES: usize = 40_000;
const MOST_NOTES: usize = 256;

pub(super) const SCHEMA: &str = "
    -- `json` is a FileProgress, and `used` the state's revision when the row was last written.
    CREATE TABLE files (
      id INTEGER PRIMARY KEY, samples INTEGER NOT NULL, stamp INTEGER, used INTEGER NOT NULL,
      json TEXT NOT NULL
    );
    CREATE TABLE notes (name TEXT PRIMARY KEY, used INTEGER NOT NULL, json TEXT NOT NULL) WITHOUT ROWID;";

/// Which notes go first when there are too many.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Keeping {
    WhileRecent,
    Lasting,
}

/// A hash of a file's inode, length and time of change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp(pub(crate) u64);

#[derive(Debug, Clone, Copy)]
pub(crate) struct KnownFile {
    pub(crate) taken: FileProgress,
    /// A file with this stamp has no more to give, and need not be read to see that.
    pub(crate) stamp: Option<Stamp>,
}

/// Those that can be read, the longest unused first. A file whose row is damaged is sent again.
pub(super) fn read_all(database: &Connection) -> Vec<KnownFile> {
    let mut by_use = BTreeMap::new();
    // A scan stops at a bad page, so a second one comes from the other end.
    for direction in ["ASC", "DESC"] {
        let select = format!("SELECT json, stamp, used FROM files ORDER BY id {direction}");
        let Ok(mut query) = database.prepare(&select) else { break };
        let Ok(rows) = query.query_map([], |row| <(String, Option<i64>, i64)>::try_from(row))
        else {
            break;
        };
        let mut is_whole = true;
        for (line, stamp, used) in rows.map_while(|row| row.inspect_err(|_| is_whole = false).ok())
        {
            let Some(taken) = unseal::<FileProgress>(&line) else { continue };
            let stamp = stamp.map(|stamp| Stamp(stamp as u64));
            by_use.insert((used, taken.id), KnownFile { taken, stamp });
        }
        if is_whole {
            break;
        }
    }
    by_use.into_values().collect()
}

pub(super) fn write(
    database: &Connection,
    KnownFile { taken, stamp }: KnownFile,
    revision: u64,
) -> Result<()> {
    let stamp = stamp.map(|stamp| stamp.0 as i64);
    let row = params![taken.id as i64, taken.samples as i64, stamp, revision as i64, seal(&taken)];
    database.prepare_cached("REPLACE INTO files VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
    Ok(())
}

/// Does nothing, and returns false, until the spool has taken all of `file.taken`.
pub(super) fn set_stamp(database: &Connection, file: &KnownFile, revision: u64) -> Result<bool> {
    let stamp = file.stamp.map(|stamp| stamp.0 as i64);
    let row = params![stamp, revision as i64, file.taken.id as i64, file.taken.samples as i64];
    let update = "UPDATE files SET stamp = ?, used = ? WHERE id = ? AND samples = ?";
    Ok(database.prepare_cached(update)?.execute(row)? > 0)
}

/// Call it after a file is added.
pub(super) fn forget_the_oldest(database: &Connection) -> Result<()> {
    let delete = "DELETE FROM files WHERE id IN (
        SELECT id FROM files ORDER BY used LIMIT max(0, (SELECT count(*) FROM files) - ?))";
    database.prepare_cached(delete)?.execute([MOST_FILES as i64])?;
    Ok(())
}

pub(super) fn forget_all(database: &Connection) -> Result<()> {
    Ok(database.execute_batch("DELETE FROM files; DELETE FROM notes")?)
}

pub(super) fn read_note<T: DeserializeOwned>(database: &Connection, name: &str) -> Option<T> {
    let line: String = database
        .query_row("SELECT json FROM notes WHERE name = ?", [name], |row| row.get(0))
        .ok()?;
    unseal(&line)
}

pub(super) fn write_note(
    database: &Connection,
    name: &str,
    value: &impl Serialize,
    keeping: Keeping,
    revision: u64,
) -> Result<()> {
    let used = if keeping == Keeping::Lasting { i64::MAX } else { revision as i64 };
    database.execute("REPLACE INTO notes VALUES (?, ?, ?)", params![name, used, seal(value)])?;
    let delete = "DELETE FROM notes WHERE name IN (SELECT name FROM notes ORDER BY used DESC LIMIT -1 OFFSET ?)";
    database.execute(delete, [MOST_NOTES as i64])?;
    Ok(())
}

/// Copies what can be read of a damaged database.
pub(super) fn copy(damaged: &Connection, repaired: &Connection) -> Result<()> {
    read_all(damaged).into_iter().try_for_each(|file| write(repaired, file, 0))?;
    let Ok(mut query) = damaged.prepare("SELECT name, used, json FROM notes") else {
        return Ok(());
    };
    for (name, used, line) in
        query.query_map([], |row| <(String, i64, String)>::try_from(row))?.map_while(Result::ok)
    {
        repaired.execute("REPLACE INTO notes VALUES (?, ?, ?)", params![name, used, line])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_that_were_used_last_are_kept() {
        let database = Connection::open_in_memory().unwrap();
        database.execute_batch(SCHEMA).unwrap();
        let file = |id| KnownFile { taken: FileProgress::new(id), stamp: None };
        (0..MOST_FILES as u64 + 2).for_each(|id| write(&database, file(id), id).unwrap());
        assert!(set_stamp(&database, &file(0), u32::MAX.into()).unwrap());

        forget_the_oldest(&database).unwrap();
        let ids: Vec<u64> = read_all(&database).iter().map(|file| file.taken.id).collect();
        assert_eq!((ids.len(), ids[0], ids[MOST_FILES - 1]), (MOST_FILES, 3, 0));
    }
}
