//! Samples that have a late label or raw X.

use super::connection::{Connection, new_history};
use crate::{
    error::Result,
    store::kept::{Kept, Shelf},
};

pub(super) fn put(connection: &mut Connection, shelf: Shelf, samples: &[Kept]) -> Result<()> {
    let script = Connection::script(include_str!("keep.lua"));
    let mut call = script.key(connection.key(""));
    call.arg(shelf.name()).arg(new_history());
    for sample in samples {
        call.arg(sample.place()).arg(sample.to_bytes());
    }
    connection.add(samples.iter().map(Kept::bytes).sum(), |server| call.invoke(server))
}

pub(super) fn between(
    connection: &mut Connection,
    shelf: Shelf,
    after: &str,
    before: &str,
) -> Result<Vec<Kept>> {
    let script = Connection::script(include_str!("kept.lua"));
    let mut call = script.key(connection.key(""));
    call.arg(shelf.name()).arg(after).arg(before).arg(shelf.step());
    let records: Vec<Vec<u8>> = connection.call(|server| call.invoke(server))?;
    records.iter().map(|bytes| Kept::from_bytes(bytes)).collect()
}

pub(super) fn expire(connection: &mut Connection, shelf: Shelf, before: &str) -> Result<usize> {
    let script = Connection::script(include_str!("expire_kept.lua"));
    let mut call = script.key(connection.key(""));
    call.arg(shelf.name()).arg(before).arg(shelf.step());
    connection.call(|server| call.invoke(server))
}
