//! A batch as spools and stores keep it.

use std::collections::BTreeMap;

use prost::Message;
use sidewire_model::{Basis, Suspect};

use super::{
    batch::{Batch, Codes},
    ids::{BootId, Origin},
};

/// Format version 1 wrote the first six fields, and reads as a batch without the others.
#[derive(Message)]
struct BatchRecord {
    #[prost(uint64, tag = "1")]
    first_seq: u64,
    #[prost(bytes, tag = "2")]
    codes: Vec<u8>,
    #[prost(sint64, repeated, tag = "3")]
    time_deltas: Vec<i64>,
    #[prost(string, repeated, tag = "4")]
    keys: Vec<String>,
    #[prost(uint32, tag = "5")]
    k: u32,
    #[prost(fixed64, tag = "6")]
    bundle: u64,
    #[prost(fixed64, tag = "7")]
    boot: u64,
    #[prost(bool, tag = "8")]
    reread: bool,
    #[prost(int32, repeated, tag = "9")]
    suspects: Vec<i32>,
    #[prost(fixed64, tag = "10")]
    encoder: u64,
    #[prost(btree_map = "uint32, string", tag = "11")]
    raws: BTreeMap<u32, String>,
}

/// A basis's number, on disk and on the wire. An offline answer never leaves the device.
pub fn basis_number(basis: Basis) -> i32 {
    match basis {
        Basis::Both => 0,
        Basis::SideMissing | Basis::Offline => 1,
        Basis::SideStale => 2,
        Basis::Rejected => 3,
    }
}

pub fn basis_from_number(number: i32) -> Basis {
    match number {
        0 => Basis::Both,
        1 => Basis::SideMissing,
        2 => Basis::SideStale,
        _ => Basis::Rejected,
    }
}

/// A mark's number, on disk and on the wire.
pub fn suspect_number(suspect: Option<Suspect>) -> i32 {
    match suspect {
        None => 0,
        Some(Suspect::Missing) => 1,
        Some(_) => 2,
    }
}

/// A mark that this program does not know is still a mark.
pub fn suspect_from_number(number: i32) -> Option<Suspect> {
    match number {
        0 => None,
        1 => Some(Suspect::Missing),
        _ => Some(Suspect::OutOfRange),
    }
}

impl Batch {
    /// Each sample's mark as a number, or none if no sample is marked.
    pub fn suspect_numbers(&self) -> Vec<i32> {
        if self.suspects.iter().all(Option::is_none) {
            return Vec::new();
        }
        self.suspects.iter().copied().map(suspect_number).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let record = BatchRecord {
            first_seq: self.first_seq,
            codes: self.codes.bytes.clone(),
            time_deltas: self.time_deltas(&mut 0),
            keys: self.unusual_keys(),
            k: self.codes.k,
            bundle: self.origin.bundle.0,
            boot: self.boot.0,
            reread: self.reread,
            suspects: self.suspect_numbers(),
            encoder: self.origin.encoder_number(),
            raws: self.raws_by_place(),
        };
        record.encode_to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let record = BatchRecord::decode(bytes).map_err(|error| error.to_string())?;
        let mut batch = Self {
            first_seq: record.first_seq,
            origin: Origin::from_numbers(record.bundle, record.encoder),
            boot: BootId(record.boot),
            reread: record.reread,
            codes: Codes { k: record.k, bytes: record.codes },
            times: Self::times_from_deltas(record.time_deltas, &mut 0),
            keys: record.keys,
            suspects: record.suspects.into_iter().map(suspect_from_number).collect(),
            raws: Vec::new(),
        };
        batch.check_shape()?;
        batch.set_raws(record.raws)?;
        Ok(batch)
    }
}
