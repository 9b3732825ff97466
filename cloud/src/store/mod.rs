//! Where side rows, results and the ledgers that deduplicate them are kept.

mod address;
mod awaiting;
mod contract;
#[cfg(fuzzing)]
mod fuzzing;
mod kept;
mod ledger;
#[cfg(test)]
pub(crate) mod memory;
mod page;
mod postgres;
mod redis;
mod run;
mod skim;
mod sqlite;
#[cfg(test)]
mod tests;

pub(crate) use address::Address;
pub(crate) use awaiting::Awaiting;
pub(crate) use contract::{
    ALWAYS, Arrival, Changes, Expiry, Found, Moment, SideExpiry, SideRow, Store, Swap,
};
#[cfg(fuzzing)]
pub use fuzzing::fuzz_stored;
pub(crate) use kept::{Kept, Score, Shelf, Truth, place_before};
pub(crate) use ledger::{Admission, Ledger, MissingCount};
pub(crate) use page::{Page, PageQuery, Position};
pub(crate) use run::{Run, StoredResult};
pub(crate) use skim::Glance;
