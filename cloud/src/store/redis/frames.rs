//! Notes, and the frames that are held.

use prost::Message;
use redis::cmd;

use super::connection::{Connection, new_history};
use crate::{
    error::{Error, Result},
    store::contract::{Arrival, HELD_A_READ, HeldFrame, MOST_HELD, Swap},
};

#[derive(Message)]
struct ArrivalRecord {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(bytes, tag = "2")]
    bytes: Vec<u8>,
    #[prost(sint64, tag = "3")]
    time: i64,
    #[prost(bool, tag = "4")]
    is_timed: bool,
}

pub(super) fn note(connection: &mut Connection, name: &str) -> Result<Vec<u8>> {
    let notes = connection.key("notes");
    let value: Option<Vec<u8>> =
        connection.call(|server| cmd("HGET").arg(&notes).arg(name).query(server))?;
    Ok(value.unwrap_or_default())
}

pub(super) fn swap(connection: &mut Connection, swaps: &[Swap]) -> Result<Vec<bool>> {
    let script = Connection::script(include_str!("swap.lua"));
    let mut call = script.key(connection.key(""));
    call.arg(new_history());
    for Swap { name, old, new } in swaps {
        call.arg(name).arg(old).arg(new);
    }
    connection.add(swaps.iter().map(Swap::bytes).sum(), |server| call.invoke(server))
}

pub(super) fn hold(connection: &mut Connection, frames: &[(u64, Arrival)]) -> Result<u64> {
    let script = Connection::script(include_str!("hold.lua"));
    let mut call = script.key(connection.key(""));
    call.arg(new_history()).arg(MOST_HELD);
    for (tag, Arrival { device, bytes, time, is_timed }) in frames.iter().cloned() {
        let record = ArrivalRecord { device: device.to_string(), bytes, time, is_timed };
        call.arg(tag).arg(record.encode_to_vec());
    }
    let bytes = frames.iter().map(|(_, arrival)| arrival.stored_bytes()).sum();
    connection.add(bytes, |server| call.invoke(server))
}

pub(super) fn held(connection: &mut Connection, tag: u64) -> Result<Vec<HeldFrame>> {
    let script = Connection::script(include_str!("held.lua"));
    let mut call = script.key(connection.key(""));
    call.arg(tag).arg(HELD_A_READ);
    let found: Vec<(u64, Vec<u8>)> = connection.call(|server| call.invoke(server))?;
    let read = |(id, record): (u64, Vec<u8>)| {
        let ArrivalRecord { device, bytes, time, is_timed } =
            ArrivalRecord::decode(&record[..]).map_err(Error::store)?;
        Ok(HeldFrame { id, arrival: Arrival { device: device.into(), bytes, time, is_timed } })
    };
    found.into_iter().map(read).collect()
}
