//! The tables `notes`, `leases` and `held_frames`.

use std::time::Duration;

use super::{
    connection::Session,
    text::{escaped, unescaped},
};
use crate::{
    error::Result,
    store::contract::{Arrival, HELD_A_READ, HeldFrame, MOST_HELD, Swap},
};

pub(super) fn note(session: &mut Session, name: &str) -> Result<Vec<u8>> {
    let row = session.query("SELECT value FROM notes WHERE name = $1", &[&escaped(name)])?.pop();
    Ok(row.map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
}

pub(super) fn swap(session: &mut Session, swaps: &[Swap]) -> Result<Vec<bool>> {
    // Two replicas that locked the same rows in different orders would wait for each other.
    session.script("LOCK notes IN EXCLUSIVE MODE")?;
    let swap = |Swap { name, old, new }: &Swap| {
        let change = match old.is_empty() {
            true => {
                "INSERT INTO notes VALUES ($1, $3) ON CONFLICT (name) DO UPDATE SET value = $3 WHERE notes.value = $2"
            }
            false => "UPDATE notes SET value = $3 WHERE name = $1 AND value = $2",
        };
        Ok(session.execute(change, &[&escaped(name), old, new])? == 1)
    };
    swaps.iter().map(swap).collect()
}

pub(super) fn lease(
    session: &mut Session,
    name: &str,
    holder: u64,
    term: Duration,
) -> Result<bool> {
    let taken = session.execute(
        "INSERT INTO leases VALUES ($1, $2, now() + make_interval(secs => $3))
           ON CONFLICT (name) DO UPDATE SET holder = $2, until = excluded.until
           WHERE leases.holder = $2 OR leases.until <= now()",
        &[&escaped(name), &(holder as i64), &term.as_secs_f64()],
    )?;
    Ok(taken == 1)
}

/// Returns how many older frames it pushed out.
pub(super) fn hold(session: &mut Session, frames: &[(u64, Arrival)]) -> Result<u64> {
    let tags: Vec<i64> = frames.iter().map(|(tag, _)| *tag as i64).collect();
    let arrivals = || frames.iter().map(|(_, arrival)| arrival);
    let times: Vec<i64> = arrivals().map(|arrival| arrival.time).collect();
    let timed: Vec<bool> = arrivals().map(|arrival| arrival.is_timed).collect();
    let devices: Vec<_> = arrivals().map(|arrival| escaped(&arrival.device)).collect();
    let bytes: Vec<&[u8]> = arrivals().map(|arrival| &arrival.bytes[..]).collect();
    session.execute(
        "INSERT INTO held_frames (tag, time_ms, is_timed, device, frame)
           SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::boolean[], $4::text[], $5::bytea[])",
        &[&tags, &times, &timed, &devices, &bytes],
    )?;
    session.execute(
        "DELETE FROM held_frames WHERE id <= (SELECT max(id) - $1 FROM held_frames)",
        &[&(MOST_HELD as i64)],
    )
}

pub(super) fn held(session: &mut Session, tag: u64) -> Result<Vec<HeldFrame>> {
    let rows = session.query(
        "SELECT id, device, frame, time_ms, is_timed FROM held_frames WHERE tag = $1 ORDER BY id LIMIT $2",
        &[&(tag as i64), &(HELD_A_READ as i64)],
    )?;
    let read = |row: tokio_postgres::Row| {
        let arrival = Arrival {
            device: unescaped(row.try_get(1)?).into(),
            bytes: row.try_get(2)?,
            time: row.try_get(3)?,
            is_timed: row.try_get(4)?,
        };
        Ok(HeldFrame { id: row.try_get::<_, i64>(0)? as u64, arrival })
    };
    rows.into_iter().map(read).collect()
}

pub(super) fn release(session: &mut Session, ids: &[u64]) -> Result<()> {
    let ids: Vec<i64> = ids.iter().map(|&id| id as i64).collect();
    session.execute("DELETE FROM held_frames WHERE id = ANY ($1)", &[&ids]).map(drop)
}
