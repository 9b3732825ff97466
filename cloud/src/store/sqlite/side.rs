//! The table `side`.

use rusqlite::{Connection, OptionalExtension, params};

use crate::{
    error::Result,
    store::contract::{ALWAYS, Found, SideExpiry, SideRow, TimedRow},
};

/// One step of retention looks at this many keys, or deletes about this many bytes.
const KEYS_A_STEP: usize = 500;
const BYTES_A_STEP: i64 = 128 << 10;

pub(super) fn put(write: &Connection, rows: &[SideRow]) -> Result<()> {
    let mut replace = write.prepare_cached("REPLACE INTO side VALUES (?, ?, ?)")?;
    for row in rows {
        replace.execute(params![row.key, row.time.unwrap_or(ALWAYS), row.json])?;
    }
    Ok(())
}

pub(super) fn as_of(snapshot: &Connection, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
    let mut latest = snapshot.prepare_cached(
        "SELECT time, json FROM side WHERE key = ? AND time <= ? ORDER BY time DESC LIMIT 1",
    )?;
    let mut next = snapshot
        .prepare_cached("SELECT time FROM side WHERE key = ? AND time > ? ORDER BY time LIMIT 1")?;
    let find = |&asked: &(&str, i64)| {
        let row = latest.query_row(asked, |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
        let (from, json) = row.unwrap_or((ALWAYS, None));
        let until = next.query_row(asked, |row| row.get(0)).optional()?.unwrap_or(i64::MAX);
        Ok(Found { json, from, until })
    };
    wanted.iter().map(find).collect()
}

pub(super) fn rows_before(
    connection: &Connection,
    key: &str,
    time: i64,
    count: usize,
) -> Result<Vec<TimedRow>> {
    let mut last = connection.prepare_cached(
        "SELECT time, json FROM side WHERE key = ? AND time > ? AND time < ? ORDER BY time DESC LIMIT ?",
    )?;
    let newest_first = last.query_map(params![key, ALWAYS, time, count as i64], |row| {
        Ok(TimedRow { time: row.get(0)?, json: row.get(1)? })
    })?;
    let mut rows = newest_first.collect::<Result<Vec<_>, _>>()?;
    rows.reverse();
    Ok(rows)
}

/// Deletes rows of the keys after `from`, and returns the last key that is finished.
pub(super) fn expire(write: &Connection, expiry: SideExpiry, from: &str) -> Result<Option<String>> {
    let mut next_key = write.prepare_cached("SELECT min(key) FROM side WHERE key > ?")?;
    let mut replaced = write.prepare_cached(
        "SELECT time, octet_length(key) + octet_length(json) FROM side WHERE key = ?1
           AND time < (SELECT time FROM side WHERE key = ?1 AND time <= ?2
                       ORDER BY time DESC LIMIT 1 OFFSET ?3 - 1)
         ORDER BY time",
    )?;
    let mut delete = write.prepare_cached("DELETE FROM side WHERE key = ? AND time <= ?")?;

    let mut finished = from.to_owned();
    let mut budget = BYTES_A_STEP;
    for _ in 0..KEYS_A_STEP {
        let Some(key) = next_key.query_row([&finished], |row| row.get::<_, Option<String>>(0))?
        else {
            return Ok(None);
        };
        let mut rows = replaced.query(params![key, expiry.before, expiry.kept as i64])?;
        let mut last = None;
        while budget > 0
            && let Some(row) = rows.next()?
        {
            last = Some(row.get::<_, i64>(0)?);
            budget -= row.get::<_, i64>(1)?;
        }
        drop(rows);
        if let Some(last) = last {
            delete.execute(params![key, last])?;
            // Each key's rows are on a page of their own, which the log has to hold.
            budget -= 4096;
        }
        if budget <= 0 {
            break;
        }
        finished = key;
    }
    Ok(Some(finished))
}
