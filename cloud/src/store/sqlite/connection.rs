//! One connection, and what makes its writes safe on a disk that fills or a file that vanishes.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use rusqlite::{Transaction, TransactionBehavior};

use super::file::{FileId, StoreFile};
use crate::error::{Error, Result};

const PAGE_BYTES: u64 = 4096;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::store(error)
    }
}

pub(super) struct Connection {
    pub(super) database: rusqlite::Connection,
    pub(super) file: Arc<StoreFile>,
    log_path: PathBuf,
    log_id: Option<FileId>,
    /// SQLite's count of other connections' commits, when it was last looked at.
    data_version: i64,
    /// The size of a write that failed, until a probe of that size succeeds.
    failed_bytes: Option<u64>,
}

fn pragma(database: &rusqlite::Connection, name: &str) -> Result<i64> {
    Ok(database.prepare_cached(&format!("PRAGMA {name}"))?.query_row([], |row| row.get(0))?)
}

impl Connection {
    pub(super) fn open(file: Arc<StoreFile>) -> Result<Self> {
        let database = rusqlite::Connection::open(&file.path)?;
        // The log stays small enough for the reserve to make room for its checkpoint.
        let log_pages = file.reserve_bytes / 2 / PAGE_BYTES;
        database.execute_batch(&format!(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -8192;
             PRAGMA wal_autocheckpoint = {log_pages}; PRAGMA journal_size_limit = 16777216"
        ))?;
        database.set_prepared_statement_cache_capacity(32);
        let data_version = pragma(&database, "data_version")?;
        let log_path = file.log_path();
        let log_id = FileId::of(&log_path);
        Ok(Self { database, file, log_path, log_id, data_version, failed_bytes: None })
    }

    /// Counts a write by another program. Only the connection that writes may call it.
    fn notice_foreign_write(&mut self) -> Result<()> {
        let version = pragma(&self.database, "data_version")?;
        if std::mem::replace(&mut self.data_version, version) != version {
            self.file.foreign_writes.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Fails for good if the file or its log has been deleted or replaced.
    pub(super) fn check_in_place(&self) -> Result<()> {
        if self.file.is_in_place() && FileId::of(&self.log_path) == self.log_id {
            return Ok(());
        }
        // If only the log has gone, this saves it. If the file was replaced, this keeps the old
        // log from being applied to the new file.
        self.checkpoint().ok();
        Err(Error::StoreGone(format!(
            "{} was deleted or replaced while the cloud ran. Nothing has been acknowledged since. \
             Start the cloud again",
            self.file.path.display()
        )))
    }

    /// Moves the log into the file, and frees the log's room.
    pub(super) fn checkpoint(&self) -> Result<()> {
        match pragma(&self.database, "wal_checkpoint(TRUNCATE)")? {
            0 => Ok(()),
            _ => Err(Error::store("another program is reading it")),
        }
    }

    /// Whether `bytes` can be logged, then moved into the file, and still leave the margin.
    fn has_room(&self, bytes: u64) -> Result<bool> {
        let free = self.file.free_bytes()?;
        let margin = self.file.margin;
        if free > 2 * (bytes + margin) {
            return Ok(true);
        }
        let file_bytes = self.file.path.metadata().map_err(Error::store)?.len();
        let pages = |name| Ok::<_, Error>(pragma(&self.database, name)? as u64 * PAGE_BYTES);
        let owed_to_file = pages("page_count")?.saturating_sub(file_bytes);
        // The file never shrinks. A write into pages that retention has freed borrows most of
        // the margin for the log, or a store that has once been full would stay so.
        let reused = pages("freelist_count")?.min(bytes + margin * 3 / 4);
        Ok(free + reused >= owed_to_file + 2 * bytes + margin)
    }

    fn make_room(&self, bytes: u64) -> Result<()> {
        if self.has_room(bytes)? || (self.checkpoint().is_ok() && self.has_room(bytes)?) {
            return Ok(());
        }
        Err(Error::store("its disk is full. Free some room, or set --results-retention"))
    }

    fn commit<T>(&mut self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        let write = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = work(&write)?;
        write.commit()?;
        // After the commit, so that nothing is acknowledged into a file that had gone by then.
        self.check_in_place()?;
        Ok(outcome)
    }

    /// Commits `work`, which adds about `bytes`.
    pub(super) fn add<T>(
        &mut self,
        bytes: usize,
        work: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let outcome = self
            .notice_foreign_write()
            .and_then(|()| self.make_room(bytes as u64))
            .and_then(|()| self.commit(work));
        if outcome.is_err() {
            self.failed_bytes = self.failed_bytes.max(Some(bytes as u64));
        }
        outcome
    }

    /// Commits `work`, which deletes. It may use the margin, and then the reserve.
    pub(super) fn delete<T>(&mut self, work: impl Fn(&Transaction<'_>) -> Result<T>) -> Result<T> {
        // Freed pages take no writes unless the log has room, even where deleting needs none.
        if self.file.free_bytes()? < self.file.margin / 4 {
            self.file.give_up_reserve();
        }
        match self.commit(&work) {
            Err(Error::Store(_)) => {
                self.file.give_up_reserve();
                self.checkpoint().ok();
                self.commit(&work)
            }
            outcome => outcome,
        }
    }

    pub(super) fn probe(&mut self) -> Result<()> {
        self.check_in_place()?;
        self.notice_foreign_write()?;
        if let Some(failed) = self.failed_bytes {
            let bytes = failed.min(self.file.margin / 2);
            self.add(bytes as usize, |write| {
                Ok(write.execute("INSERT INTO probe VALUES (zeroblob(?))", [bytes as i64])?)
            })?;
            self.delete(|write| Ok(write.execute("DELETE FROM probe", [])?))?;
            self.failed_bytes = None;
        }
        self.file.keep_reserve();
        self.make_room(0)
    }
}
