//! [`Store`] on SQLite. A position is a run's id, and how many of its results have been read.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use rusqlite::{OptionalExtension, params};
use sidewire_data::Time;
use sidewire_service::delivery::{BATCH_SAMPLES, Origin, Source};

use super::{
    connection::Connection,
    file::StoreFile,
    frames, kept,
    runs::{RunReader, SELECT_RUNS, SourceRow},
    side,
};
use crate::{
    error::{Error, Result},
    store::{
        awaiting::Awaiting,
        contract::{
            Arrival, Changes, Expiry, Found, HeldFrame, MOST_LINKS, Moment, SideExpiry, SideRow,
            Store, Swap, TimedRow,
        },
        kept::{Kept, Shelf},
        ledger::{Admission, Ledger},
        page::{Cursor, Page, PageBuilder, PageQuery, Position},
        run::{Run, StoredResult},
        skim::{Glance, RESULTS_A_SKIM, Skimmed},
    },
};

/// One page looks at no more runs and results than this.
const LOOKS_A_PAGE: usize = 40_000;
/// One step of retention looks at this many runs, or deletes about this many bytes.
const RUNS_A_STEP: usize = 2000;
const BYTES_A_STEP: i64 = 128 << 10;

pub(crate) struct Sqlite {
    connection: Connection,
    runs: RunReader,
    /// The count of foreign writes when this connection last named its history.
    history_named_at: Option<u64>,
}

fn after_run(id: i64) -> Position {
    Position { major: id as u64, minor: BATCH_SAMPLES as u64 }
}

/// The greatest id that a run has had.
fn last_run(database: &rusqlite::Connection) -> Result<i64> {
    let mut query =
        database.prepare_cached("SELECT seq FROM sqlite_sequence WHERE name = 'runs'")?;
    Ok(query.query_row([], |row| row.get(0)).optional()?.unwrap_or(0))
}

fn history_of(database: &rusqlite::Connection, run: i64) -> Result<u64> {
    let mut query = database.prepare_cached(
        "SELECT name FROM history WHERE first_run <= ? ORDER BY first_run DESC LIMIT 1",
    )?;
    Ok(query.query_row([run], |row| row.get::<_, i64>(0)).optional()?.unwrap_or(0) as u64)
}

fn check_cursor(database: &rusqlite::Connection, cursor: Cursor) -> Result<()> {
    // Format version 1 wrote the end of a run as the start of the next.
    let last_read = cursor.position.major as i64 - i64::from(cursor.position.minor == 0);
    if last_read > last_run(database)? || history_of(database, last_read)? != cursor.history {
        return Err(cursor.foreign());
    }
    Ok(())
}

/// Results outlive their bundle, so the store keeps its labels.
fn list_labels(write: &rusqlite::Connection, run: &Run) -> Result<()> {
    let id = run.answers.bundle.0 as i64;
    if !write.prepare_cached("SELECT 1 FROM bundles WHERE id = ?")?.exists([id])? {
        let labels = serde_json::json!(run.answers.labels).to_string();
        write.execute("INSERT INTO bundles VALUES (?, ?)", params![id, labels])?;
    }
    Ok(())
}

impl Sqlite {
    pub(crate) fn connect(file: Arc<StoreFile>) -> Result<Self> {
        let connection = Connection::open(file)?;
        Ok(Self { connection, runs: RunReader::default(), history_named_at: None })
    }

    /// Commits `work`, which stores some of `runs`, with their labels and the name of their history.
    fn add_runs<T>(
        &mut self,
        runs: &[Run],
        work: impl FnOnce(&rusqlite::Connection, i64) -> Result<T>,
    ) -> Result<T> {
        let file = Arc::clone(&self.connection.file);
        let named_at = self.history_named_at;
        let outcome = self.connection.add(runs.iter().map(Run::bytes).sum(), |write| {
            if named_at != Some(file.foreign_writes.load(Relaxed)) {
                let name: i64 = rand::random_range(1..1 << 40);
                write
                    .execute("REPLACE INTO history VALUES (?, ?)", [last_run(write)? + 1, name])?;
            }
            let mut listed = None;
            for run in runs.iter().filter(|run| !run.answers.is_rejected()) {
                if listed.replace(run.answers.bundle) != listed {
                    list_labels(write, run)?;
                }
            }
            work(write, Time::now().millis())
        })?;
        self.history_named_at = Some(file.foreign_writes.load(Relaxed));
        Ok(outcome)
    }
}

impl Store for Sqlite {
    fn probe(&mut self) -> Result<()> {
        self.connection.probe()
    }

    /// Moves the log into the file, so that a copy of that one file is the whole store.
    fn close(&mut self) -> Result<()> {
        self.connection.check_in_place()?;
        let file = &self.connection.file;
        file.give_up_reserve();
        self.connection.checkpoint().map_err(|error| {
            let log = file.log_path();
            Error::Internal(format!(
                "{error}. The latest results are safe in {}: keep it with {}",
                log.display(),
                file.path.display()
            ))
        })
    }

    fn put_side(&mut self, rows: &[SideRow]) -> Result<()> {
        let bytes = rows.iter().map(|row| 32 + row.key.len() + row.json.len()).sum();
        self.connection.add(bytes, |write| side::put(write, rows))
    }

    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
        let snapshot = self.connection.database.transaction()?;
        side::as_of(&snapshot, wanted)
    }

    fn rows_before(&mut self, key: &str, time: i64, count: usize) -> Result<Vec<TimedRow>> {
        side::rows_before(&self.connection.database, key, time, count)
    }

    fn changes(&mut self, seen: Option<u64>) -> Result<Changes> {
        let version = self.connection.file.foreign_writes.load(Relaxed);
        Ok(Changes { version, keys: (seen == Some(version)).then(Vec::new) })
    }

    fn ledger(&mut self, source: &Source) -> Result<Ledger> {
        Ok(SourceRow::read(&self.connection.database, source)?.ledger)
    }

    fn append(&mut self, runs: &[Run]) -> Result<Vec<Admission>> {
        self.add_runs(runs, |write, now| {
            let append = |run: &Run| {
                let mut source = SourceRow::read(write, &run.source)?;
                let admission = source.ledger.admit(run);
                if admission.is_new() {
                    source.write_with(write, run, now)?;
                }
                Ok(admission)
            };
            runs.iter().map(append).collect()
        })
    }

    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>> {
        let snapshot = self.connection.database.transaction()?;
        let SourceRow { ledger, last_run: mut id } = SourceRow::read(&snapshot, source)?;
        let wanted = seqs.clone().filter(|&seq| ledger.is_taken(seq)).count();
        let mut query = snapshot.prepare_cached(&format!("{SELECT_RUNS} WHERE id = ?"))?;
        let mut results = Vec::new();
        for _ in 0..MOST_LINKS {
            let mut rows = query.query([id])?;
            let Some(row) = rows.next()?.filter(|_| results.len() < wanted) else { break };
            id = row.get(1)?;
            let own = RunReader::batch(row)?.seqs();
            let shared = seqs.start.max(own.start)..seqs.end.min(own.end);
            if !shared.is_empty()
                && let Some(run) = self.runs.read(&snapshot, row)?
            {
                results.extend(shared.map(|seq| run.result((seq - own.start) as usize, true)));
            }
        }
        Ok(results)
    }

    fn page(&mut self, query: &PageQuery) -> Result<Page> {
        let snapshot = self.connection.database.transaction()?;
        let cursor = Cursor::parse(&query.cursor)?;
        cursor.map(|cursor| check_cursor(&snapshot, cursor)).transpose()?;
        let start = cursor.unwrap_or_default().position;

        let mut page = PageBuilder::new(query);
        let mut looks = 0;
        let mut select =
            snapshot.prepare_cached(&format!("{SELECT_RUNS} WHERE id >= ? ORDER BY id"))?;
        let mut rows = select.query([start.major as i64])?;
        while let Some(row) = rows.next()? {
            let id: i64 = row.get(0)?;
            let history = history_of(&snapshot, id)?;
            let device = row.get_ref(2)?.as_str().map_err(Error::store)?;
            if page.wants_device(device)
                && let Some(run) = self.runs.read(&snapshot, row)?
            {
                let read = if id as u64 == start.major { start.minor as usize } else { 0 };
                for index in read..run.run.batch.count() {
                    looks += 1;
                    let position = Position { major: id as u64, minor: index as u64 + 1 };
                    let result = run.result(index, query.probabilities);
                    if !page.offer(result, Cursor { position, history }) {
                        return Ok(page.finish(false));
                    }
                }
            }
            page.pass_over(Cursor { position: after_run(id), history });
            looks += 1;
            if looks > LOOKS_A_PAGE {
                return Ok(page.finish(false));
            }
        }
        Ok(page.finish(true))
    }

    fn awaited(&mut self) -> Result<Vec<Origin>> {
        let database = &self.connection.database;
        let mut query = database.prepare_cached("SELECT DISTINCT bundle, encoder FROM awaiting")?;
        let origins = query.query_map([], |row| {
            Ok(Origin::from_numbers(row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64))
        })?;
        Ok(origins.collect::<Result<_, _>>()?)
    }

    fn awaiting(&mut self, origin: Origin) -> Result<Vec<Awaiting>> {
        let database = &self.connection.database;
        let mut query = database.prepare_cached(&format!(
            "{SELECT_RUNS} WHERE id IN
               (SELECT run FROM awaiting WHERE bundle = ? AND encoder = ? ORDER BY run LIMIT 16)"
        ))?;
        let mut rows = query.query([origin.bundle.0 as i64, origin.encoder_number() as i64])?;
        let mut awaiting = Vec::new();
        while let Some(row) = rows.next()? {
            let positions = vec![after_run(row.get(0)?)];
            let found = self.runs.read(database, row)?;
            awaiting.extend(found.map(|found| Awaiting { run: found.run, positions }));
        }
        Ok(awaiting)
    }

    fn replace(&mut self, answered: &Awaiting) -> Result<bool> {
        let id = answered.positions[0].major as i64;
        self.add_runs(std::slice::from_ref(&answered.run), |write, now| {
            if write.execute("DELETE FROM awaiting WHERE run = ?", [id])? == 0 {
                return Ok(false);
            }
            // The row stays, as a link to its source's earlier runs.
            write.execute("UPDATE runs SET answers = x'' WHERE id = ?", [id])?;
            SourceRow::read(write, &answered.run.source)?.write_with(write, &answered.run, now)?;
            Ok(true)
        })
    }

    fn note(&mut self, name: &str) -> Result<Vec<u8>> {
        frames::note(&self.connection.database, name)
    }

    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        let bytes = swaps.iter().map(Swap::bytes).sum();
        self.connection
            .add(bytes, |write| swaps.iter().map(|swap| frames::swap(write, swap)).collect())
    }

    fn hold(&mut self, frames: &[(u64, Arrival)]) -> Result<u64> {
        let bytes = frames.iter().map(|(_, arrival)| arrival.stored_bytes()).sum();
        self.connection.add(bytes, |write| frames::hold(write, frames))
    }

    fn held(&mut self, tag: u64) -> Result<Vec<HeldFrame>> {
        frames::held(&self.connection.database, tag)
    }

    fn release(&mut self, ids: &[u64]) -> Result<()> {
        self.connection.delete(|write| frames::release(write, ids))
    }

    /// Whole runs. `cursor` is from an earlier skim.
    fn skim(&mut self, cursor: &str, see: &mut dyn FnMut(Glance<'_>)) -> Result<Skimmed> {
        let snapshot = self.connection.database.transaction()?;
        let start = Cursor::parse(cursor)?;
        start.map(|start| check_cursor(&snapshot, start)).transpose()?;
        let mut select =
            snapshot.prepare_cached(&format!("{SELECT_RUNS} WHERE id > ? ORDER BY id"))?;
        let mut rows = select.query([start.unwrap_or_default().position.major as i64])?;

        let mut last = None;
        let mut looks = 0;
        while looks < RESULTS_A_SKIM
            && let Some(row) = rows.next()?
        {
            let id = *last.insert(row.get(0)?);
            looks += 1;
            if let Some(found) = self.runs.read(&snapshot, row)? {
                looks += found.run.batch.count();
                found.run.glances(after_run(id)).for_each(&mut *see);
            }
        }
        let cursor = match last {
            Some(id) => {
                Cursor { position: after_run(id), history: history_of(&snapshot, id)? }.to_string()
            }
            None => cursor.to_owned(),
        };
        Ok(Skimmed { cursor, end: looks < RESULTS_A_SKIM })
    }

    fn keep(&mut self, shelf: Shelf, samples: &[Kept]) -> Result<()> {
        self.connection
            .add(samples.iter().map(Kept::bytes).sum(), |write| kept::put(write, shelf, samples))
    }

    fn kept(&mut self, shelf: Shelf, after: &str, before: &str) -> Result<Vec<Kept>> {
        kept::between(&self.connection.database, shelf, after, before)
    }

    fn expire_kept(&mut self, shelf: Shelf, before: &str) -> Result<usize> {
        self.connection.delete(|write| kept::expire(write, shelf, before))
    }

    fn moment(&mut self) -> Result<Moment> {
        let position = after_run(last_run(&self.connection.database)?);
        Ok(Moment { position, time: Time::now().millis() })
    }

    fn expire_results(&mut self, expiry: Expiry, from: Position) -> Result<Option<Position>> {
        let now = Time::now().millis();
        let mut oldest = self.connection.database.prepare_cached(
            "SELECT id, stored_at, length(samples) + length(answers) FROM runs
               WHERE id > ? AND id <= ? ORDER BY id",
        )?;
        let last = expiry.through.max(expiry.by_stamp_through);
        let mut rows = oldest.query([from.major as i64, last.major as i64])?;

        let mut expired = Vec::new();
        let mut go_on_from = None;
        let mut bytes = 0;
        for looked_at in 1.. {
            let Some(row) = rows.next()? else { break };
            let (id, stored_at, length): (i64, i64, i64) = row.try_into()?;
            if after_run(id) <= expiry.through || stored_at < expiry.stamped_before {
                expired.push(id);
                bytes += length;
            } else if stored_at <= now {
                // The later runs are younger still. A stamp in the future shows no such thing.
                break;
            }
            if looked_at >= RUNS_A_STEP || bytes >= BYTES_A_STEP {
                go_on_from = Some(after_run(id));
                break;
            }
        }
        drop(rows);
        drop(oldest);

        if !expired.is_empty() {
            self.connection.delete(|write| {
                for id in &expired {
                    write.prepare_cached("DELETE FROM runs WHERE id = ?")?.execute([id])?;
                    write.prepare_cached("DELETE FROM awaiting WHERE run = ?")?.execute([id])?;
                }
                Ok(())
            })?;
        }
        Ok(go_on_from)
    }

    fn expire_side(&mut self, expiry: SideExpiry, from: &str) -> Result<Option<String>> {
        self.connection.delete(|write| side::expire(write, expiry, from))
    }
}
