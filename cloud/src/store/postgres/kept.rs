//! The tables `labels` and `raw_samples`.

use super::{connection::Session, text::escaped};
use crate::{
    error::Result,
    store::kept::{Kept, Shelf, Truth},
};

pub(super) fn put(session: &mut Session, shelf: Shelf, samples: &[Kept]) -> Result<()> {
    let places: Vec<String> = samples.iter().map(Kept::place).collect();
    let ids = || samples.iter().map(|sample| &sample.id);
    let devices: Vec<_> = ids().map(|id| escaped(&id.source.device)).collect();
    let epochs: Vec<i64> = ids().map(|id| id.source.epoch as i64).collect();
    let seqs: Vec<i64> = ids().map(|id| id.seq as i64).collect();
    let truths = samples.iter().map(|sample| match &sample.truth {
        Some(Truth::Class(class)) => (Some(escaped(class)), None),
        Some(Truth::Number(number)) => (None, Some(*number)),
        None => (None, None),
    });
    let (classes, numbers): (Vec<_>, Vec<_>) = truths.unzip();
    let records: Vec<Vec<u8>> = samples.iter().map(Kept::to_bytes).collect();
    // In one order, so that two replicas cannot wait for each other.
    let replace = format!(
        "INSERT INTO {}
           SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::text[], $6::float8[], $7::bytea[])
             ORDER BY 1
           ON CONFLICT (place) DO UPDATE
             SET true_label = excluded.true_label, true_value = excluded.true_value, sample = excluded.sample",
        shelf.name()
    );
    session
        .execute(&replace, &[&places, &devices, &epochs, &seqs, &classes, &numbers, &records])
        .map(drop)
}

pub(super) fn between(
    session: &mut Session,
    shelf: Shelf,
    after: &str,
    before: &str,
) -> Result<Vec<Kept>> {
    let table = shelf.name();
    let select = format!(
        "SELECT sample FROM {table} WHERE place > $1 AND place < $2 ORDER BY place LIMIT $3"
    );
    let rows = session.query(&select, &[&after, &before, &(shelf.step() as i64)])?;
    rows.iter().map(|row| Kept::from_bytes(row.try_get(0)?)).collect()
}

pub(super) fn expire(session: &mut Session, shelf: Shelf, before: &str) -> Result<usize> {
    let table = shelf.name();
    let delete = format!(
        "DELETE FROM {table} WHERE place = ANY (ARRAY(SELECT place FROM {table} WHERE place < $1 ORDER BY place LIMIT $2))"
    );
    Ok(session.execute(&delete, &[&before, &(shelf.step() as i64)])? as usize)
}
