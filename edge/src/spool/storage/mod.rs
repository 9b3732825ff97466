//! Keeps samples and their [`State`] on disk, in the same transactions.

use std::{
    collections::HashMap,
    ops::Range,
    path::Path,
    sync::{Arc, Once},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};
use sidewire_data::Time;
use sidewire_model::{Bits, BundleId};
use sidewire_service::{BadInput, delivery::Batch};

use super::{
    database::{self, Checked, Commit, ROW_BYTES, SELECT_COMMITS},
    directory::{self, Directory},
    files::{self, Keeping, KnownFile},
    legend::Legend,
    progress::FileProgress,
    salvage,
    sealed::{seal, unseal},
    state::State,
};

mod in_place;

/// A batch stays far below the limit on a message, however long its keys.
const BATCH_BYTES: usize = 256 << 10;

/// How far a write has got when it returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It is on the disk.
    Synced,
    /// A power cut may undo it.
    Unsynced,
}

/// The spool, as the decisions see it. The simulation has one in memory.
pub trait Backlog {
    /// The bookkeeping.
    fn state(&self) -> &State;

    /// A change lasts only once it is saved.
    fn state_mut(&mut self) -> &mut State;

    /// Writes the state, and deletes the samples that no longer wait. A failure costs only a
    /// resend, so it is not reported, and sending goes on.
    fn save(&mut self, durability: Durability);

    /// The first samples in `seqs`, which all wait: at most `most`, and as far as they make one batch.
    fn read(&self, seqs: Range<u64>, most: usize) -> Result<Batch>;

    /// The bits for each feature of the bundle's codes, if that is known.
    fn bits(&mut self, bundle: BundleId) -> Option<Bits>;

    /// Nothing that is in flight will be acknowledged now.
    fn end_stream(&mut self) {
        let dropped = self.state().dropped;
        self.state_mut().end_stream();
        if self.state().dropped > dropped {
            self.save(Durability::Unsynced);
        }
    }
}

/// Where samples come from, which decides their numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each sample")]
pub(crate) enum Placement {
    /// They are new, from a pipe.
    Live,
    /// They are new, and bring the input file this far.
    File(FileProgress),
    /// They were destroyed, and get their numbers back, from this one.
    Reread(u64),
}

pub(crate) struct Spool {
    directory: Directory,
    database: Connection,
    state: State,
    /// Those that are in the database.
    legends: HashMap<BundleId, Arc<Legend>>,
}

/// The newer of the state in the database and its copy in the mark.
fn newer(stored: Option<State>, marked: Option<State>) -> Option<State> {
    match (stored, marked) {
        (Some(stored), Some(marked))
            if stored.id == marked.id && marked.revision > stored.revision =>
        {
            Some(marked)
        }
        (stored, marked) => stored.or(marked),
    }
}

fn report_destroyed(state: &State, destroyed: &[Range<u64>]) {
    let Some(first) = destroyed.first() else { return };
    let count: u64 = destroyed.iter().map(|seqs| seqs.end - seqs.start).sum();
    let hope = match state.lost_or_destroyed() > state.lost {
        true => "The same input file restores them",
        false => "They are lost, unless they were sent",
    };
    tracing::error!(
        "damage to the spool has destroyed {count} samples, from number {}. {hope}",
        first.start
    );
}

fn held_bytes(database: &Connection) -> Result<u64> {
    let total = "SELECT coalesce(sum(length(batch) + ?), 0) FROM commits";
    Ok(database.query_row(total, [ROW_BYTES as i64], |row| row.get::<_, i64>(0))? as u64)
}

/// Deletes the commits in which no sample waits.
fn delete_released(write: &Connection, state: &mut State) -> Result<()> {
    let mut delete = write.prepare_cached(
        "DELETE FROM commits WHERE end_seq > ?1 AND end_seq <= ?2 AND first_seq >= ?1
           RETURNING length(batch)",
    )?;
    for released in state.waiting.gaps(&(0..state.next_seq)) {
        let bounds = [released.start as i64, released.end as i64];
        for length in delete.query_map(bounds, |row| row.get::<_, u32>(0))? {
            state.bytes = state.bytes.saturating_sub(u64::from(length?) + ROW_BYTES);
        }
    }
    let mut oldest = write.prepare_cached("SELECT accepted_at FROM commits ORDER BY end_seq")?;
    state.oldest = oldest.query_row([], |row| row.get(0)).optional()?;
    if write.pragma_query_value(None, "freelist_count", |row| row.get::<_, u32>(0))? > 32 {
        write.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
    }
    Ok(())
}

/// `earlier` is the file that gave the samples before those that brought one to `taken`.
fn remember_files(
    write: &Connection,
    earlier: Option<FileProgress>,
    taken: FileProgress,
    revision: u64,
) -> Result<()> {
    // Format version 1 kept its one file only in the state.
    if let Some(earlier) = earlier.filter(|earlier| earlier.first.is_none()) {
        files::write(write, KnownFile { taken: earlier, stamp: None }, revision)?;
    }
    files::write(write, KnownFile { taken, stamp: None }, revision)?;
    if earlier.is_none_or(|earlier| earlier.id != taken.id) {
        files::forget_the_oldest(write)?;
    }
    Ok(())
}

impl Spool {
    /// Waits if the disk has no room to create or repair the spool.
    pub(crate) fn open(path: &Path, device: &str) -> Result<Self> {
        let name = format!("the spool {}", path.display());
        let warned = Once::new();
        loop {
            match Self::start(path, device) {
                Err(error) if database::is_full_disk(&error) => {
                    warned.call_once(|| tracing::warn!("{name} waits for disk space: {error:#}"));
                    directory::give_up_reserve(path);
                    std::thread::sleep(Duration::from_secs(1));
                }
                outcome => return outcome.context(name),
            }
        }
    }

    fn start(path: &Path, device: &str) -> Result<Self> {
        let directory = Directory::open(path)?;
        let marked = directory::read_mark(path);
        let Checked { database, state: stored, held } = salvage::open(path)?;
        let mut state = newer(stored, marked).unwrap_or_else(|| {
            // Samples that have outlived their bookkeeping are sent under a new epoch.
            let first_held = held.first_range_value().map_or(0, |(seqs, _)| seqs.start);
            State { next_seq: first_held, ..State::new(device, State::random_epoch()) }
        });
        let destroyed = state.resume(&held);
        report_destroyed(&state, &destroyed);

        if state.device != device {
            let owner = &state.device;
            ensure!(
                state.waiting.is_empty(),
                BadInput(format!(
                    "it holds samples of the device {owner:?}. Drain it under that name, or \
                     choose another --spool"
                ))
            );
            tracing::warn!(
                "the spool was the device {owner:?}'s. It forgets the files that it has read"
            );
            state.give_up_on_destroyed(None);
            state.device = device.to_owned();
            state.epoch = State::random_epoch();
            state.file = None;
            files::forget_all(&database)?;
            state.acknowledged.clear();
        }
        state.bytes = held_bytes(&database)?;

        let mut spool = Self { directory, database, state, legends: HashMap::new() };
        spool.save(Durability::Unsynced);
        spool.directory.keep_reserve().ok();
        spool.directory.settle()?;
        spool.directory.write_mark(&spool.state);
        Ok(spool)
    }

    /// Runs `change` and stores the state that it leaves, all or nothing.
    fn commit(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&Connection, &mut State) -> Result<()>,
    ) -> Result<()> {
        ensure!(!self.directory.is_overwritten(), "its files were overwritten");
        let synchronous = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
        self.database.pragma_update(None, "synchronous", synchronous)?;
        let write = self.database.transaction()?;
        let mut state = self.state.clone();
        state.revision += 1;
        change(&write, &mut state)?;
        write.prepare_cached("REPLACE INTO state VALUES (1, ?)")?.execute([seal(&state)])?;
        write.commit()?;
        self.state = state;
        self.directory.write_mark(&self.state);
        Ok(())
    }

    /// Numbers the samples and syncs them to disk. It leaves the reserve, unless the spool is empty.
    pub(crate) fn append(
        &mut self,
        batch: &mut Batch,
        legend: &Arc<Legend>,
        from: Placement,
    ) -> Result<()> {
        self.keep_in_place()?;
        if !self.state.waiting.is_empty() {
            self.directory.keep_reserve()?;
        }
        self.write_samples(batch, legend, from)
    }

    /// As [`Self::append`], with the reserve's room: for the last samples before a stop.
    pub(crate) fn append_last(
        &mut self,
        batch: &mut Batch,
        legend: &Arc<Legend>,
        from: Placement,
    ) -> Result<()> {
        self.keep_in_place()?;
        self.write_samples(batch, legend, from).or_else(|_| {
            self.make_room();
            self.write_samples(batch, legend, from)
        })
    }

    fn write_samples(
        &mut self,
        batch: &mut Batch,
        legend: &Arc<Legend>,
        from: Placement,
    ) -> Result<()> {
        let bundle = batch.origin.bundle;
        let listed = self.legends.contains_key(&bundle);
        let now = Time::now().millis();
        self.commit(Durability::Synced, |write, state| {
            if !listed {
                let row = params![bundle.0 as i64, seal(legend)];
                write.execute("REPLACE INTO legends VALUES (?, ?)", row)?;
            }
            if state.waiting.is_empty() {
                state.oldest = Some(now);
            }
            if let Placement::Reread(first_seq) = from {
                batch.first_seq = first_seq;
                batch.reread = true;
                state.restore(batch.seqs(), batch.origin);
            } else {
                batch.first_seq = state.accept(batch.count(), batch.origin).start;
            }
            if let Placement::File(taken) = from {
                let earlier = state.file.map(|file| file.taken);
                state.advance_file(batch.seqs(), taken);
                remember_files(write, earlier, taken, state.revision)?;
            }
            state.bytes += Commit::insert(write, batch, now)?;
            Ok(())
        })?;
        self.legends.insert(bundle, Arc::clone(legend));
        Ok(())
    }

    /// Every file that the spool remembers.
    pub(crate) fn known_files(&self) -> Vec<KnownFile> {
        let mut known = files::read_all(&self.database);
        // After damage the state can be ahead of the table, and the file may have samples to restore.
        if let Some(taken) = self.state.file.map(|file| file.taken)
            && (!self.state.destroyed.is_empty() || known.iter().all(|file| file.taken != taken))
        {
            known.retain(|file| file.taken.id != taken.id);
            known.push(KnownFile { taken, stamp: None });
        }
        known
    }

    /// Stores the stamps of those of `finished` whose samples have all been accepted, and leaves the
    /// others. A stamp only saves time, so a failure is not reported.
    pub(crate) fn stamp_files(&mut self, finished: &mut Vec<KnownFile>) {
        let stamp = |write: &Connection, state: &mut State| {
            finished.retain(|file| !files::set_stamp(write, file, state.revision).unwrap_or(true));
            Ok(())
        };
        self.commit(Durability::Unsynced, stamp).ok();
    }

    /// What [`Self::set_note`] last stored under `name`.
    pub(crate) fn note<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        files::read_note(&self.database, name)
    }

    pub(crate) fn set_note(
        &mut self,
        name: &str,
        value: &impl Serialize,
        keeping: Keeping,
    ) -> Result<()> {
        self.commit(Durability::Synced, |write, state| {
            files::write_note(write, name, value, keeping, state.revision)
        })
    }

    pub(crate) fn legend(&mut self, bundle: BundleId) -> Option<Arc<Legend>> {
        if !self.legends.contains_key(&bundle) {
            let query = "SELECT json FROM legends WHERE bundle = ?";
            let line: String =
                self.database.query_row(query, [bundle.0 as i64], |row| row.get(0)).ok()?;
            self.legends.insert(bundle, unseal(&line)?);
        }
        self.legends.get(&bundle).cloned()
    }

    /// Drops the samples of the oldest commit.
    pub(crate) fn drop_oldest(&mut self) -> Result<()> {
        let before = self.state.dropped;
        self.commit(Durability::Unsynced, |write, state| {
            let oldest = "SELECT first_seq, end_seq FROM commits ORDER BY end_seq";
            let (first, end): (i64, i64) = write.query_row(oldest, [], |row| row.try_into())?;
            state.drop_samples(first as u64..end as u64);
            delete_released(write, state)
        })
        .inspect_err(|_| self.make_room())?;
        let dropped = self.state.dropped;
        if dropped.checked_ilog2() > before.checked_ilog2() {
            tracing::warn!("the spool is full: {dropped} of the oldest samples have been dropped");
        }
        Ok(())
    }

    fn make_room(&self) {
        directory::give_up_reserve(&self.directory.path);
        self.checkpoint();
    }

    /// Moves the log into the database, which lets both files shrink.
    fn checkpoint(&self) {
        if !self.directory.is_overwritten() {
            self.database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").ok();
        }
    }

    /// Leaves the spool tidy. Nothing is sent after this.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.keep_in_place()?;
        self.state.end_stream();
        self.state.sending = false;
        self.save(Durability::Unsynced);
        self.checkpoint();
        Ok(())
    }
}

impl Backlog for Spool {
    fn state(&self) -> &State {
        &self.state
    }

    fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    fn save(&mut self, durability: Durability) {
        if self.commit(durability, delete_released).is_ok() {
            return;
        }
        self.make_room();
        if let Err(error) = self.commit(durability, delete_released) {
            tracing::debug!("cannot write the spool's state: {error}");
            // The mark is written in place, so it works on a full disk.
            self.state.revision += 1;
            self.directory.write_mark(&self.state);
        }
    }

    fn read(&self, seqs: Range<u64>, most: usize) -> Result<Batch> {
        let end = seqs.end.min(seqs.start.saturating_add(most as u64));
        let select = format!("{SELECT_COMMITS} WHERE end_seq > ? ORDER BY end_seq");
        let mut select = self.database.prepare_cached(&select)?;
        let mut batch: Option<Batch> = None;
        let mut bytes = 0;
        for commit in select.query_and_then([seqs.start as i64], Commit::read)? {
            let commit =
                commit.context("the spool is damaged. Starting the agent repairs it")?.batch;
            let wanted = seqs.start.max(commit.first_seq)..end.min(commit.seqs().end);
            if wanted.is_empty() {
                break;
            }
            let part = commit.slice(wanted.clone());
            bytes += part.codes.bytes.len() + part.key_bytes() + part.raw_bytes();
            let apart = match &mut batch {
                Some(batch) => batch.append(part),
                None => batch.replace(part),
            };
            if apart.is_some() || wanted.end == end || bytes >= BATCH_BYTES {
                break;
            }
        }
        batch.context("the spool lacks samples that it should hold. Starting the agent repairs it")
    }

    fn bits(&mut self, bundle: BundleId) -> Option<Bits> {
        self.legend(bundle).map(|legend| legend.bits)
    }
}
