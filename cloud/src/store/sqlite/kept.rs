//! The tables `labels` and `raw_samples`.

use rusqlite::{Connection, params};

use crate::{
    error::Result,
    store::kept::{Kept, Shelf},
};

pub(super) fn put(write: &Connection, shelf: Shelf, samples: &[Kept]) -> Result<()> {
    let mut replace =
        write.prepare_cached(&format!("REPLACE INTO {} VALUES (?, ?)", shelf.name()))?;
    for sample in samples {
        replace.execute(params![sample.place(), sample.to_bytes()])?;
    }
    Ok(())
}

pub(super) fn between(
    database: &Connection,
    shelf: Shelf,
    after: &str,
    before: &str,
) -> Result<Vec<Kept>> {
    let table = shelf.name();
    let mut query = database.prepare_cached(&format!(
        "SELECT sample FROM {table} WHERE place > ? AND place < ? ORDER BY place LIMIT ?"
    ))?;
    let rows = query
        .query_map(params![after, before, shelf.step() as i64], |row| row.get::<_, Vec<u8>>(0))?;
    rows.map(|bytes| Kept::from_bytes(&bytes?)).collect()
}

pub(super) fn expire(write: &Connection, shelf: Shelf, before: &str) -> Result<usize> {
    let table = shelf.name();
    let delete = format!(
        "DELETE FROM {table} WHERE place IN (SELECT place FROM {table} WHERE place < ? ORDER BY place LIMIT ?)"
    );
    Ok(write.execute(&delete, params![before, shelf.step() as i64])?)
}
