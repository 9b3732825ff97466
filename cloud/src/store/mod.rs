//! Where side rows, results and the ledgers that deduplicate them are kept.

mod address;
mod contract;
mod ledger;
#[cfg(test)]
pub(crate) mod memory;
mod page;
mod redis;
mod run;
mod sqlite;
#[cfg(test)]
mod tests;

pub(crate) use address::Address;
pub(crate) use contract::{
    ALWAYS, Awaiting, Changes, Expiry, Found, Moment, SideExpiry, SideRow, Store,
};
pub(crate) use ledger::{Admission, Ledger};
pub(crate) use page::{Page, PageQuery, Position};
pub(crate) use run::{Run, StoredResult};
