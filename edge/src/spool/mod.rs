//! The spool: accepted samples, on disk until the cloud has stored their results.

use std::{
    collections::HashMap,
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Once},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use sidewire_data::Time;
use sidewire_proto::{
    Samples,
    v1::{Batch, Open},
};
use sidewire_service::BadInput;

use crate::model::Legend;

mod database;
mod state;

pub(crate) use state::State;
use state::{FilePrefix, MARK, checksum};

/// Deleting needs room too. This file is given up when the disk is full.
const RESERVE: (&str, usize) = ("reserve", 1 << 20);
/// What a commit takes besides its batch.
const ROW_BYTES: u64 = 40;
/// A batch stays far below the limit on a message, however long its keys.
const BATCH_BYTES: usize = 256 << 10;

pub(crate) struct Spool {
    directory: PathBuf,
    database: Connection,
    mark: File,
    state: State,
    /// The number after the last sample held.
    tail: u64,
    legends: HashMap<u64, Arc<Legend>>,
    reserve_spent: bool,
}

impl Spool {
    /// Waits if the disk has no room to create or repair the spool.
    pub(crate) fn open(directory: &Path, device: &str) -> Result<Self> {
        let (name, warned) = (format!("the spool {}", directory.display()), Once::new());
        loop {
            match Self::start(directory, device) {
                Err(error) if database::is_full_disk(&error) => {
                    warned.call_once(|| tracing::warn!("{name} waits for disk space: {error:#}"));
                    fs::remove_file(directory.join(RESERVE.0)).ok();
                    std::thread::sleep(Duration::from_secs(1));
                }
                outcome => return outcome.context(name),
            }
        }
    }

    fn start(directory: &Path, device: &str) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let foreign = |entry: &fs::DirEntry| {
            entry.file_name() != "lost+found"
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let (ours, used) = (
            [MARK, database::FILE].iter().any(|name| directory.join(name).exists()),
            fs::read_dir(directory)?.flatten().any(|entry| foreign(&entry)),
        );
        ensure!(
            ours || !used,
            BadInput("it holds other files. Give --spool a directory of its own".into())
        );
        let mark =
            File::options().create(true).write(true).truncate(false).open(directory.join(MARK))?;
        ensure!(mark.try_lock().is_ok(), BadInput("another agent is using it".into()));

        let marked = State::read_mark(directory);
        let (database, stored) = database::open(directory, marked.as_ref())?;
        let mut state = match (stored, marked) {
            (Some(stored), Some(marked))
                if stored.epoch == marked.epoch
                    && (marked.high, marked.released) > (stored.high, stored.released) =>
            {
                State { next: stored.next.max(marked.released), ..marked }
            }
            (Some(stored), _) => stored,
            (None, Some(marked)) => State { next: marked.released, ..marked },
            (None, None) => {
                State { device: device.to_owned(), epoch: state::new_epoch(), ..State::default() }
            }
        };
        if state.missing() > 0 {
            let hope = if state.file.is_some() {
                "The same input file restores them"
            } else {
                "They are lost, unless they were sent"
            };
            tracing::error!(
                "damage to the spool has destroyed {} samples, from number {}. {hope}",
                state.missing(),
                state.next
            );
        }
        let totals = "SELECT coalesce(max(end_seq), 0), coalesce(sum(length(batch) + ?), 0), min(accepted_at) FROM commits";
        let (tail, bytes, oldest): (i64, i64, _) =
            database.query_row(totals, [ROW_BYTES as i64], |row| row.try_into())?;
        if state.device != device {
            ensure!(
                tail as u64 <= state.released,
                BadInput(format!(
                    "it holds samples of the device {:?}. Drain it under that name",
                    state.device
                ))
            );
            state =
                State { device: device.to_owned(), epoch: state::new_epoch(), file: None, ..state };
        }
        (state.bytes, state.oldest) = (bytes as u64, oldest);
        let reserve_spent = !fs::metadata(directory.join(RESERVE.0))
            .is_ok_and(|file| file.len() == RESERVE.1 as u64);
        let mut spool = Self {
            directory: directory.to_owned(),
            database,
            mark,
            state,
            tail: tail as u64,
            legends: HashMap::new(),
            reserve_spent,
        };
        spool.restore_reserve().ok();
        spool.publish();
        File::open(directory)?.sync_all()?;
        Ok(spool)
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// The samples that wait, from the number `seq` on.
    pub(crate) fn count_from(&self, seq: u64) -> u64 {
        self.tail.saturating_sub(seq.max(self.state.released))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count_from(0) == 0
    }

    fn publish(&mut self) {
        self.state.depth = self.count_from(0);
        self.state.write_mark(&self.mark);
    }

    /// Runs `change` and stores the state that it leaves, all or nothing.
    fn commit(
        &mut self,
        synced: bool,
        change: impl FnOnce(&Transaction<'_>, &mut State) -> Result<()>,
    ) -> Result<()> {
        self.database.pragma_update(None, "synchronous", if synced { "FULL" } else { "NORMAL" })?;
        let (transaction, mut state) = (self.database.transaction()?, self.state.clone());
        change(&transaction, &mut state)?;
        transaction.prepare_cached("REPLACE INTO state VALUES (1, ?)")?.execute([state.json()])?;
        transaction.commit()?;
        self.state = state;
        Ok(())
    }

    /// The samples of the current file that are accounted for, if they have no gap before them.
    pub(crate) fn taken_from_file(&mut self) -> Option<u64> {
        let first_seq = self.state.file?.first_seq;
        self.give_up_on(first_seq);
        Some(self.state.next - first_seq)
    }

    /// Counts the destroyed samples below `seq` as lost for good.
    fn give_up_on(&mut self, seq: u64) {
        self.state.lost += seq.saturating_sub(self.state.next);
        self.state.next = self.state.next.max(seq);
    }

    pub(crate) fn start_input(&mut self, is_file: bool) {
        self.give_up_on(self.state.high);
        self.state.file = is_file.then_some(FilePrefix {
            first_seq: self.state.next,
            samples: 0,
            fingerprint: 0,
        });
        self.publish();
    }

    fn restore_reserve(&mut self) -> std::io::Result<()> {
        if self.reserve_spent {
            let path = self.directory.join(RESERVE.0);
            fs::write(&path, vec![0; RESERVE.1]).inspect_err(|_| drop(fs::remove_file(&path)))?;
            self.reserve_spent = false;
        }
        Ok(())
    }

    /// Numbers the samples and syncs them to disk. `fingerprint` is the input's, up to the last.
    pub(crate) fn append(
        &mut self,
        samples: &mut Samples,
        legend: &Arc<Legend>,
        fingerprint: u64,
    ) -> Result<()> {
        if !self.is_empty() {
            self.restore_reserve()?;
        }
        samples.first_seq = self.state.next;
        let (batch, now) =
            (samples.to_batch(&mut Open::default()).encode_to_vec(), Time::now().millis());
        let (end, listed) = (samples.end_seq(), self.legends.contains_key(&samples.bundle));
        if self.is_empty() {
            (self.state.released, self.state.oldest) = (samples.first_seq, Some(now));
        }
        self.commit(true, |write, state| {
            if !listed {
                write.execute(
                    "REPLACE INTO legends VALUES (?, ?)",
                    params![samples.bundle as i64, serde_json::to_string(legend)?],
                )?;
            }
            let row = params![end as i64, samples.first_seq as i64, now, batch, checksum(&batch)];
            write.prepare_cached("INSERT INTO commits VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
            if let Some(file) = state.file.as_mut().filter(|_| end > state.high) {
                (file.samples, file.fingerprint) = (end - file.first_seq, fingerprint);
            }
            (state.next, state.high, state.bytes) =
                (end, state.high.max(end), state.bytes + batch.len() as u64 + ROW_BYTES);
            Ok(())
        })?;
        self.legends.insert(samples.bundle, Arc::clone(legend));
        self.tail = end;
        self.publish();
        Ok(())
    }

    pub(crate) fn legend(&mut self, bundle: u64) -> Result<Arc<Legend>> {
        if !self.legends.contains_key(&bundle) {
            let json: String = self.database.query_row(
                "SELECT json FROM legends WHERE bundle = ?",
                [bundle as i64],
                |row| row.get(0),
            )?;
            self.legends.insert(bundle, serde_json::from_str(&json)?);
        }
        Ok(Arc::clone(&self.legends[&bundle]))
    }

    /// Up to `most` of the first waiting samples in `seqs`, as far as they make one batch.
    pub(crate) fn read(&self, seqs: Range<u64>, most: usize) -> Result<Option<Samples>> {
        let (from, mut batch, mut bytes) =
            (seqs.start.max(self.state.released), None::<Samples>, 0);
        let mut query = self
            .database
            .prepare_cached("SELECT batch FROM commits WHERE end_seq > ? ORDER BY end_seq")?;
        let mut rows = query.query([from as i64])?;
        while bytes < BATCH_BYTES
            && let Some(row) = rows.next()?
        {
            let stored = row.get_ref(0)?.as_blob()?;
            let commit = Samples::from_batch(Batch::decode(stored)?, &mut Open::default())
                .map_err(anyhow::Error::msg)?;
            let [start, end] = [from, seqs.end].map(|seq| {
                seq.saturating_sub(commit.first_seq).min(commit.count() as u64) as usize
            });
            let end =
                end.min(start.saturating_add(most - batch.as_ref().map_or(0, Samples::count)));
            bytes += stored.len();
            match &mut batch {
                _ if start >= end => break,
                None => batch = Some(commit.slice(start..end)),
                Some(batch) => {
                    if batch.append(commit.slice(start..end)).is_some() {
                        break;
                    }
                }
            }
        }
        Ok(batch)
    }

    /// Notes that the cloud has stored these samples. Any that were dropped on their way were not lost.
    pub(crate) fn acknowledge(&mut self, seqs: Range<u64>) {
        self.state.dropped = self
            .state
            .dropped
            .saturating_sub(seqs.end.min(self.state.released).saturating_sub(seqs.start));
        self.state.released = self.state.released.max(seqs.end);
    }

    /// Deletes what is acknowledged. A failure costs only a resend, so sending goes on.
    pub(crate) fn release(&mut self) {
        if self.delete_released().is_err() {
            self.reserve_spent = true;
            fs::remove_file(self.directory.join(RESERVE.0)).ok();
            self.tidy();
            self.delete_released()
                .inspect_err(|error| tracing::debug!("cannot delete from the spool: {error}"))
                .ok();
        }
        self.publish();
    }

    fn delete_released(&mut self) -> Result<()> {
        self.commit(false, |write, state| {
            let mut delete = write
                .prepare_cached("DELETE FROM commits WHERE end_seq <= ? RETURNING length(batch)")?;
            for length in delete.query_map([state.released as i64], |row| row.get::<_, u32>(0))? {
                state.bytes = state.bytes.saturating_sub(u64::from(length?) + ROW_BYTES);
            }
            state.oldest = write
                .prepare_cached("SELECT accepted_at FROM commits ORDER BY end_seq")?
                .query_row([], |row| row.get(0))
                .optional()?;
            if write.pragma_query_value(None, "freelist_count", |row| row.get::<_, u32>(0))? > 32 {
                write.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            }
            Ok(())
        })
    }

    /// Drops the oldest commit.
    pub(crate) fn drop_oldest(&mut self) -> Result<()> {
        let oldest = "SELECT first_seq, end_seq FROM commits WHERE end_seq > ? ORDER BY end_seq";
        let (first, end): (i64, i64) =
            self.database.query_row(oldest, [self.state.released as i64], |row| row.try_into())?;
        let (before, count) =
            (self.state.dropped, end as u64 - self.state.released.max(first as u64));
        (self.state.dropped, self.state.released) = (before + count, end as u64);
        if self.state.dropped.checked_ilog2() > before.checked_ilog2() {
            tracing::warn!(
                "the spool is full: {} of the oldest samples have been dropped",
                self.state.dropped
            );
        }
        self.delete_released()
    }

    /// Takes a new epoch. The cloud already holds the samples below `stored`.
    pub(crate) fn new_epoch(&mut self, stored: u64) -> Result<()> {
        self.commit(true, |_, state| {
            (state.epoch, state.released) =
                (state::new_epoch(), state.released.max(stored.min(state.next)));
            Ok(())
        })?;
        self.release();
        Ok(())
    }

    /// Moves the log into the database, which lets both files shrink.
    pub(crate) fn tidy(&mut self) {
        self.database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").ok();
    }
}
