//! The tables `notes` and `held_frames`.

use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::{
    error::Result,
    store::contract::{Arrival, HELD_A_READ, HeldFrame, MOST_HELD, Swap},
};

pub(super) fn note(database: &Connection, name: &str) -> Result<Vec<u8>> {
    let mut query = database.prepare_cached("SELECT value FROM notes WHERE name = ?")?;
    Ok(query.query_row([name], |row| row.get(0)).optional()?.unwrap_or_default())
}

pub(super) fn swap(write: &Connection, swap: &Swap) -> Result<bool> {
    let is_current = note(write, &swap.name)? == swap.old;
    if is_current {
        let mut replace = write.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?;
        replace.execute(params![swap.name, swap.new])?;
    }
    Ok(is_current)
}

/// Returns how many older frames it pushed out.
pub(super) fn hold(write: &Connection, frames: &[(u64, Arrival)]) -> Result<u64> {
    let mut insert =
        write.prepare_cached("INSERT INTO held_frames VALUES (NULL, ?, ?, ?, ?, ?)")?;
    let mut newest = 0;
    for (tag, Arrival { device, bytes, time, is_timed }) in frames {
        newest = insert.insert(params![*tag as i64, device, bytes, time, is_timed])?;
    }
    let oldest_gone = newest - MOST_HELD as i64;
    Ok(write.execute("DELETE FROM held_frames WHERE id <= ?", [oldest_gone])? as u64)
}

pub(super) fn held(database: &Connection, tag: u64) -> Result<Vec<HeldFrame>> {
    let mut query = database.prepare_cached(
        "SELECT id, device, frame, time, is_timed FROM held_frames WHERE tag = ? ORDER BY id LIMIT ?",
    )?;
    let read = |row: &Row<'_>| {
        let (id, device, bytes, time, is_timed): (i64, _, _, _, _) = row.try_into()?;
        Ok(HeldFrame { id: id as u64, arrival: Arrival { device, bytes, time, is_timed } })
    };
    Ok(query.query_map([tag as i64, HELD_A_READ as i64], read)?.collect::<Result<_, _>>()?)
}

pub(super) fn release(write: &Connection, ids: &[u64]) -> Result<()> {
    let mut delete = write.prepare_cached("DELETE FROM held_frames WHERE id = ?")?;
    ids.iter().try_for_each(|&id| Ok(delete.execute([id as i64]).map(drop)?))
}
