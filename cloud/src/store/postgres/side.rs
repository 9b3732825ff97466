//! The table `side`.

use super::{
    connection::Session,
    text::{escaped, unescaped},
};
use crate::{
    error::Result,
    store::contract::{ALWAYS, Changes, Found, SideExpiry, SideRow, TimedRow},
};

/// Past this many changed rows, the whole cache is forgotten.
const MOST_CHANGES: i64 = 10_000;
/// One step of retention looks at this many keys, or deletes this many rows.
const KEYS_A_STEP: i32 = 500;
const ROWS_A_STEP: i64 = 1000;
/// A version's bits below those that name the run of the server.
const VERSION_BITS: u32 = 40;

/// About what `rows` take in the table.
pub(super) fn bytes(rows: &[SideRow]) -> usize {
    rows.iter().map(SideRow::bytes).sum()
}

pub(super) fn put(session: &mut Session, rows: &[SideRow]) -> Result<()> {
    let row =
        session.query_one("UPDATE side_head SET version = version + 1 RETURNING version", &[])?;
    put_as(session, rows, row.try_get(0)?)
}

/// No replica hears of rows of the `version` 0, and their writers do not wait for each other.
pub(super) fn put_as(session: &mut Session, rows: &[SideRow], version: i64) -> Result<()> {
    let keys: Vec<_> = rows.iter().map(|row| escaped(&row.key)).collect();
    let times: Vec<i64> = rows.iter().map(|row| row.time.unwrap_or(ALWAYS)).collect();
    let objects: Vec<&str> = rows.iter().map(|row| row.json.as_str()).collect();
    let replace = "
        INSERT INTO side
          SELECT DISTINCT ON (key, time_ms) key, time_ms, $4::bigint, json
            FROM unnest($1::text[], $2::bigint[], $3::text[]) WITH ORDINALITY AS new (key, time_ms, json, place)
            ORDER BY key, time_ms, place DESC
          ON CONFLICT (key, time_ms) DO UPDATE SET version = excluded.version, json = excluded.json";
    session.execute(replace, &[&keys, &times, &objects, &version]).map(drop)
}

pub(super) fn as_of(session: &mut Session, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
    let (keys, times): (Vec<_>, Vec<i64>) =
        wanted.iter().map(|&(key, time)| (escaped(key), time)).unzip();
    let rows = session.query(
        "SELECT latest.json, latest.time_ms,
                (SELECT min(time_ms) FROM side WHERE key = asked.key AND time_ms > asked.time_ms)
           FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS asked (key, time_ms, place)
           LEFT JOIN LATERAL (SELECT json, time_ms FROM side WHERE key = asked.key AND time_ms <= asked.time_ms
                                ORDER BY time_ms DESC LIMIT 1) AS latest ON true
           ORDER BY place",
        &[&keys, &times],
    )?;
    let found = |row: tokio_postgres::Row| {
        Ok(Found {
            json: row.try_get(0)?,
            from: row.try_get::<_, Option<i64>>(1)?.unwrap_or(ALWAYS),
            until: row.try_get::<_, Option<i64>>(2)?.unwrap_or(i64::MAX),
        })
    };
    rows.into_iter().map(found).collect()
}

pub(super) fn rows_before(
    session: &mut Session,
    key: &str,
    time: i64,
    count: usize,
) -> Result<Vec<TimedRow>> {
    let newest_first = session.query(
        "SELECT time_ms, json FROM side WHERE key = $1 AND time_ms > $2 AND time_ms < $3 ORDER BY time_ms DESC LIMIT $4",
        &[&escaped(key), &ALWAYS, &time, &(count as i64)],
    )?;
    newest_first
        .iter()
        .rev()
        .map(|row| Ok(TimedRow { time: row.try_get(0)?, json: row.try_get(1)? }))
        .collect()
}

/// A version also names the run of the server, since a restored one counts the same versions again.
pub(super) fn changes(session: &mut Session, seen: Option<u64>) -> Result<Changes> {
    let row = session.query_one(
        "SELECT version, extract(epoch FROM pg_postmaster_start_time())::bigint FROM side_head",
        &[],
    )?;
    let writes: i64 = row.try_get(0)?;
    let version = (row.try_get::<_, i64>(1)? as u64) << VERSION_BITS | writes as u64;
    let Some(seen) =
        seen.filter(|&seen| seen >> VERSION_BITS == version >> VERSION_BITS && seen <= version)
    else {
        return Ok(Changes { version, keys: None });
    };
    if seen == version {
        return Ok(Changes { version, keys: Some(Vec::new()) });
    }
    let since = writes - (version - seen) as i64;
    let rows = session.query(
        "SELECT key FROM side WHERE version > $1 ORDER BY version LIMIT $2",
        &[&since, &MOST_CHANGES],
    )?;
    let keys = rows.iter().map(|row| Ok(unescaped(row.try_get(0)?))).collect::<Result<Vec<_>>>()?;
    Ok(Changes { version, keys: (keys.len() < MOST_CHANGES as usize).then_some(keys) })
}

/// Deletes rows of the keys after `from`, and returns the last key that is finished, as it is stored.
pub(super) fn expire(
    session: &mut Session,
    expiry: SideExpiry,
    from: &str,
) -> Result<Option<String>> {
    let row = session.query_one(
        "WITH RECURSIVE keys (key, place) AS (
             SELECT min(key), 1 FROM side WHERE key > $1
             UNION ALL
             SELECT (SELECT min(key) FROM side WHERE key > keys.key), place + 1
               FROM keys WHERE key IS NOT NULL AND place < $2),
           replaced AS (
             SELECT old.ctid FROM keys, LATERAL (
               SELECT ctid FROM side WHERE key = keys.key
                 AND time_ms < (SELECT time_ms FROM side WHERE key = keys.key AND time_ms <= $3
                                  ORDER BY time_ms DESC LIMIT 1 OFFSET $4)
                 ORDER BY time_ms) AS old
             LIMIT $5),
           deleted AS (DELETE FROM side WHERE ctid = ANY (ARRAY(SELECT ctid FROM replaced)) RETURNING 1)
         SELECT (SELECT count(*) FROM deleted), (SELECT key FROM keys WHERE place = $2)",
        &[&from, &KEYS_A_STEP, &expiry.before, &(expiry.kept as i64 - 1), &ROWS_A_STEP],
    )?;
    Ok(if row.try_get::<_, i64>(0)? == ROWS_A_STEP {
        Some(from.to_owned())
    } else {
        row.try_get(1)?
    })
}
