//! The embedded store: one SQLite file, synced at each commit.

use std::{collections::HashMap, fs::File, ops::Range, path::Path, sync::Arc};

use prost::Message;
use rusqlite::{Connection, OptionalExtension, Row, Transaction, TransactionBehavior, params};
use sidewire_data::Time;
use sidewire_proto::{
    Samples,
    v1::{Answers, Batch, ListResultsRequest, ListResultsResponse, Open, SideRow, StoredResult},
};
use sidewire_service::BadInput;

use super::{
    ALWAYS, FORMAT_VERSION, Found, Page, REPLAY_SAMPLES, Run, STEP, Source, Store, parse_cursor,
    too_new,
};
use crate::{Error, Result};

/// "SWcl", which marks the file as a cloud store.
const APPLICATION_ID: i32 = 0x5357_636c;
const RUN: &str = "SELECT id, previous, device, epoch, usual_key, samples, answers FROM runs";

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::store(error)
    }
}

/// Creates or checks the store at `path`, and returns its lock.
pub(super) fn prepare(path: &Path) -> Result<File, BadInput> {
    let prepare = || -> anyhow::Result<File> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut connection = Connection::open(path)?;
        let number =
            |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
        let (empty, version) = (number("schema_version")? == 0, number("user_version")? as u32);
        anyhow::ensure!(
            empty || number("application_id")? == APPLICATION_ID,
            "it is not a Sidewire cloud store"
        );
        anyhow::ensure!(version <= FORMAT_VERSION, too_new(version));
        let lock = File::create(path.with_added_extension("lock"))?;
        anyhow::ensure!(
            lock.try_lock().is_ok(),
            "another cloud is using it. Replicas need --store redis://"
        );
        if empty {
            let creation = connection.transaction()?;
            creation.execute_batch(include_str!("schema.sql"))?;
            creation.pragma_update(None, "application_id", APPLICATION_ID)?;
            creation.pragma_update(None, "user_version", FORMAT_VERSION)?;
            creation.commit()?;
        }
        connection.pragma_update(None, "journal_mode", "WAL")?;
        Ok(lock)
    };
    prepare().map_err(|error| BadInput(format!("{}: {error}", path.display())))
}

pub(super) struct Sqlite {
    connection: Connection,
    labels: HashMap<u64, Arc<[String]>>,
    last_write_failed: bool,
    _lock: Arc<File>,
}

/// The source's next number and last run.
fn mark(connection: &Connection, source: &Source) -> Result<(u64, i64)> {
    let mut query = connection
        .prepare_cached("SELECT next_seq, last_run FROM sources WHERE device = ? AND epoch = ?")?;
    let found = query.query_row(params![source.device, source.epoch as i64], |row| {
        Ok((row.get::<_, i64>(0)? as u64, row.get(1)?))
    });
    Ok(found.optional()?.unwrap_or_default())
}

fn read_run(
    connection: &Connection,
    known: &mut HashMap<u64, Arc<[String]>>,
    row: &Row<'_>,
) -> Result<Run> {
    let blob = |column| row.get_ref(column)?.as_blob().map_err(Error::store);
    let samples =
        Samples::from_batch(Batch::decode(blob(5)?).map_err(Error::store)?, &mut Open::default())
            .map_err(Error::Store)?;
    let answers = Answers::decode(blob(6)?).map_err(Error::store)?;
    if !answers.labels.is_empty() && !known.contains_key(&samples.bundle) {
        let json: String = connection.query_row(
            "SELECT labels FROM bundles WHERE id = ?",
            [samples.bundle as i64],
            |row| row.get(0),
        )?;
        known.insert(samples.bundle, serde_json::from_str(&json).map_err(Error::store)?);
    }
    let source = Source { device: row.get(2)?, epoch: row.get::<_, i64>(3)? as u64 };
    Ok(Run {
        source,
        usual_key: row.get(4)?,
        labels: known.get(&samples.bundle).cloned().unwrap_or_default(),
        samples,
        answers,
    })
}

fn insert(write: &Transaction<'_>, run: &Run, previous: i64, now: i64) -> Result<()> {
    let (Source { device, epoch }, samples) =
        (&run.source, run.samples.to_batch(&mut Open::default()).encode_to_vec());
    let id = write.prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?.insert(
        params![
            previous,
            now,
            device,
            *epoch as i64,
            run.usual_key,
            samples,
            run.answers.encode_to_vec()
        ],
    )?;
    write.prepare_cached("REPLACE INTO sources VALUES (?, ?, ?, ?)")?.execute(params![
        device,
        *epoch as i64,
        run.samples.end_seq() as i64,
        id
    ])?;
    Ok(())
}

impl Sqlite {
    pub(super) fn connect(path: &Path, lock: Arc<File>) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -8192")?;
        Ok(Self { connection, labels: HashMap::new(), last_write_failed: false, _lock: lock })
    }

    fn write<T>(&mut self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.last_write_failed = true;
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = work(&transaction)?;
        transaction.commit()?;
        self.last_write_failed = false;
        Ok(outcome)
    }
}

impl Store for Sqlite {
    fn probe(&mut self) -> Result<()> {
        if self.last_write_failed {
            self.write(|write| Ok(write.pragma_update(None, "user_version", FORMAT_VERSION)?))
        } else {
            Ok(())
        }
    }

    /// Moves the log into the file, so that a copy of that one file is the whole store.
    fn tidy(&mut self) -> Result<()> {
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    fn put_side(&mut self, rows: &[SideRow]) -> Result<()> {
        self.write(|write| {
            let mut replace = write.prepare_cached("REPLACE INTO side VALUES (?, ?, ?)")?;
            Ok(rows.iter().try_for_each(|row| {
                replace.execute(params![row.key, row.time.unwrap_or(ALWAYS), row.json]).map(drop)
            })?)
        })
    }

    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
        let snapshot = self.connection.transaction()?;
        let mut latest = snapshot.prepare_cached(
            "SELECT time, json FROM side WHERE key = ? AND time <= ? ORDER BY time DESC LIMIT 1",
        )?;
        let mut next = snapshot.prepare_cached(
            "SELECT time FROM side WHERE key = ? AND time > ? ORDER BY time LIMIT 1",
        )?;
        let find = |&asked: &(&str, i64)| {
            let (from, json) = latest
                .query_row(asked, |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()?
                .unwrap_or((ALWAYS, None));
            Ok(Found {
                json,
                from,
                until: next.query_row(asked, |row| row.get(0)).optional()?.unwrap_or(i64::MAX),
            })
        };
        wanted.iter().map(find).collect()
    }

    fn next_seq(&mut self, source: &Source) -> Result<u64> {
        Ok(mark(&self.connection, source)?.0)
    }

    fn append(&mut self, runs: &[Run]) -> Result<Vec<u64>> {
        let unlisted = runs
            .iter()
            .filter(|run| !run.labels.is_empty() && !self.labels.contains_key(&run.samples.bundle));
        let unlisted: HashMap<_, _> =
            unlisted.map(|run| (run.samples.bundle, Arc::clone(&run.labels))).collect();
        let now = Time::now().millis();
        let marks = self.write(|write| {
            for (&bundle, labels) in &unlisted {
                write.execute(
                    "REPLACE INTO bundles VALUES (?, ?)",
                    params![bundle as i64, serde_json::json!(labels).to_string()],
                )?;
            }
            let append = |run: &Run| {
                let (next_seq, previous) = mark(write, &run.source)?;
                if next_seq <= run.samples.first_seq {
                    insert(write, run, previous, now)?;
                } else if next_seq < run.samples.end_seq() {
                    insert(write, &run.since(next_seq), previous, now)?;
                }
                Ok(next_seq)
            };
            runs.iter().map(append).collect()
        })?;
        self.labels.extend(unlisted);
        Ok(marks)
    }

    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>> {
        let ((mut reached, mut id), mut results) = (mark(&self.connection, source)?, Vec::new());
        let mut query = self.connection.prepare_cached(&format!("{RUN} WHERE id = ?"))?;
        while (1..=REPLAY_SAMPLES).contains(&reached.saturating_sub(seqs.start))
            && let Some(row) = query.query([id])?.next()?
        {
            let run = read_run(&self.connection, &mut self.labels, row)?;
            (reached, id) = (run.samples.first_seq, row.get(1)?);
            let inside =
                (0..run.samples.count()).rev().filter(|&at| seqs.contains(&(reached + at as u64)));
            results.extend(inside.map(|at| run.result(at, true)));
        }
        results.reverse();
        Ok(results)
    }

    /// A cursor is a run's id, and how many of its results have been read.
    fn page(&mut self, request: &ListResultsRequest) -> Result<ListResultsResponse> {
        let ((first, read), mut page, mut looked_at) =
            (parse_cursor(&request.cursor)?, Page::new(request), 0);
        let mut query =
            self.connection.prepare_cached(&format!("{RUN} WHERE id >= ? ORDER BY id"))?;
        let mut rows = query.query([first as i64])?;
        while let Some(row) = rows.next()? {
            let id = row.get::<_, i64>(0)? as u64;
            looked_at += 1;
            if request.device.is_empty()
                || row.get_ref(2)?.as_str().is_ok_and(|device| device == request.device)
            {
                let run = read_run(&self.connection, &mut self.labels, row)?;
                for at in (if id == first { read as usize } else { 0 })..run.samples.count() {
                    looked_at += 1;
                    if !page.offer(StoredResult {
                        cursor: format!("{id}-{}", at + 1),
                        ..run.result(at, request.probabilities)
                    }) {
                        return Ok(page.response);
                    }
                }
            } else {
                page.response.cursor = format!("{}-0", id + 1);
            }
            if looked_at > 4 * STEP {
                return Ok(page.response);
            }
        }
        Ok(ListResultsResponse { end: true, ..page.response })
    }

    fn expire_results(&mut self, before: i64) -> Result<bool> {
        let oldest = "DELETE FROM runs WHERE id IN (SELECT id FROM runs ORDER BY id LIMIT 1000) AND stored_at < ?";
        self.write(|write| Ok(write.execute(oldest, [before])? > 0))
    }

    fn expire_side(&mut self, before: i64, from: &str) -> Result<Option<String>> {
        self.write(|write| {
            let step = "SELECT max(key) FROM (SELECT key FROM side WHERE key > ? ORDER BY key LIMIT ?)";
            let last: Option<String> = write.query_row(step, params![from, STEP as i64], |row| row.get(0))?;
            write.execute(
                "DELETE FROM side WHERE key > ?1 AND key <= ?2 AND time <
                   (SELECT max(time) FROM side AS later WHERE later.key = side.key AND later.time <= ?3)",
                params![from, last, before],
            )?;
            Ok(last)
        })
    }
}
