//! Small durable values that replicas share, and leases on work that only one of them may do.

use std::time::Duration;

use super::{reader::Reader, writer::Writer};
use crate::{error::Result, store::Swap};

#[derive(Clone)]
pub(crate) struct Notes {
    pub(super) lookups: Reader,
    pub(super) writer: Writer,
}

impl Notes {
    /// Empty if it has never been written.
    pub(crate) async fn read(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.lookups.note(name.to_owned()).await?).into_owned())
    }

    /// Returns false, and changes nothing, unless the note is `old`.
    pub(crate) async fn swap(&self, name: &str, old: &str, new: &str) -> Result<bool> {
        self.writer.swap(Swap { name: name.to_owned(), old: old.into(), new: new.into() }).await
    }

    /// As [`crate::store::Store::lease`].
    pub(crate) async fn lease(&self, name: &str, holder: u64, term: Duration) -> Result<bool> {
        let name = name.to_owned();
        self.writer.with_store(move |store| store.lease(&name, holder, term)).await
    }
}
