//! A store in memory, for the simulation. It passes the same suite as the real ones.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use sidewire_data::Time;
use sidewire_service::{
    delivery::{Origin, Source},
    lock,
};

use super::{
    awaiting::Awaiting,
    contract::{
        ALWAYS, Arrival, Changes, Expiry, Found, HELD_A_READ, HeldFrame, MOST_HELD, Moment,
        SideExpiry, SideRow, Store, Swap, TimedRow,
    },
    kept::{Kept, Shelf},
    ledger::{Admission, Ledger},
    page::{Cursor, Page, PageBuilder, PageQuery, Position},
    run::{Run, StoredResult},
    skim::{Glance, Skimmed},
};
use crate::error::{Error, Result};

struct Entry {
    run: Run,
    stored_at: i64,
}

/// All that is stored. A clone is a backup.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    runs: BTreeMap<u64, Arc<Entry>>,
    last_run: u64,
    ledgers: BTreeMap<Source, Ledger>,
    side: BTreeMap<String, BTreeMap<i64, String>>,
    notes: BTreeMap<String, Vec<u8>>,
    /// By id, with their tags.
    held: BTreeMap<u64, (u64, Arrival)>,
    last_held: u64,
    kept: BTreeMap<(Shelf, String), Kept>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Sound,
    /// Nothing can be added.
    Full,
    /// Writes land, and then report a failure.
    LosesReplies,
}

#[derive(Default)]
pub(crate) struct Server {
    contents: Contents,
    pub(crate) condition: Condition,
    /// Rises with each write of side rows, and each restore.
    version: u64,
    /// Every result that has been stored since it was last taken.
    pub(crate) journal: Vec<StoredResult>,
}

impl Server {
    pub(crate) fn backup(&self) -> Contents {
        self.contents.clone()
    }

    pub(crate) fn restore(&mut self, backup: Contents) {
        self.contents = backup;
        self.version += 1;
    }

    fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        if self.condition == Condition::Full {
            return Err(Error::store("it is full"));
        }
        let outcome = work(self);
        match self.condition {
            Condition::LosesReplies => Err(Error::store("its reply was lost")),
            _ => Ok(outcome),
        }
    }

    fn add(&mut self, run: &Run) {
        self.journal.extend((0..run.batch.count()).map(|index| run.result(index)));
        self.contents.last_run += 1;
        let entry = Entry { run: run.clone(), stored_at: Time::now().millis() };
        self.contents.runs.insert(self.contents.last_run, Arc::new(entry));
    }
}

/// One connection. Clones share the server.
#[derive(Clone, Default)]
pub(crate) struct Memory(Arc<Mutex<Server>>);

impl Memory {
    pub(crate) fn server(&self) -> MutexGuard<'_, Server> {
        lock(&self.0)
    }
}

fn after_run(id: u64) -> Position {
    Position { major: id, minor: u64::MAX }
}

impl Store for Memory {
    fn probe(&mut self) -> Result<()> {
        self.server().write(|_| ())
    }

    fn put_side(&mut self, rows: &[SideRow]) -> Result<()> {
        self.server().write(|server| {
            server.version += 1;
            for SideRow { key, time, json } in rows.iter().cloned() {
                server.contents.side.entry(key).or_default().insert(time.unwrap_or(ALWAYS), json);
            }
        })
    }

    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
        let server = self.server();
        let find = |&(key, time): &(&str, i64)| {
            let rows = server.contents.side.get(key);
            let latest = rows.and_then(|rows| rows.range(..=time).next_back());
            let next = rows.and_then(|rows| rows.range(time + 1..).next());
            Found {
                json: latest.map(|(_, json)| json.clone()),
                from: latest.map_or(ALWAYS, |(&from, _)| from),
                until: next.map_or(i64::MAX, |(&until, _)| until),
            }
        };
        Ok(wanted.iter().map(find).collect())
    }

    fn rows_before(&mut self, key: &str, time: i64, count: usize) -> Result<Vec<TimedRow>> {
        let server = self.server();
        let earlier = server.contents.side.get(key).into_iter().flat_map(|rows| rows.range(..time));
        let last = earlier.filter(|&(&time, _)| time != ALWAYS).rev().take(count);
        let mut rows: Vec<_> =
            last.map(|(&time, json)| TimedRow { time, json: json.clone() }).collect();
        rows.reverse();
        Ok(rows)
    }

    fn changes(&mut self, seen: Option<u64>) -> Result<Changes> {
        let version = self.server().version;
        Ok(Changes { version, keys: (seen == Some(version)).then(Vec::new) })
    }

    fn ledger(&mut self, source: &Source) -> Result<Ledger> {
        Ok(self.server().contents.ledgers.get(source).cloned().unwrap_or_default())
    }

    fn append(&mut self, runs: &[Run]) -> Result<Vec<Admission>> {
        self.server().write(|server| {
            let append = |run: &Run| {
                let ledger = server.contents.ledgers.entry(run.source.clone()).or_default();
                let admission = ledger.admit(run);
                if admission.is_new() {
                    server.add(run);
                }
                admission
            };
            runs.iter().map(append).collect()
        })
    }

    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>> {
        let mut results = Vec::new();
        for entry in
            self.server().contents.runs.values().filter(|entry| entry.run.source == *source)
        {
            let wanted = entry.run.batch.seqs().enumerate().filter(|(_, seq)| seqs.contains(seq));
            results.extend(wanted.map(|(index, _)| entry.run.whole_result(index)));
        }
        Ok(results)
    }

    fn page(&mut self, query: &PageQuery) -> Result<Page> {
        let start = Cursor::parse(&query.cursor)?.unwrap_or_default().position;
        let mut page = PageBuilder::new(query);
        for (&major, entry) in &self.server().contents.runs {
            for index in 0..entry.run.batch.count() {
                let position = Position { major, minor: index as u64 + 1 };
                let after = Cursor { position, history: 0 };
                if position > start && !page.offer(entry.run.whole_result(index), after) {
                    return Ok(page.finish(false));
                }
            }
        }
        Ok(page.finish(true))
    }

    fn awaited(&mut self) -> Result<Vec<Origin>> {
        let server = self.server();
        let awaiting = server.contents.runs.values().filter(|entry| entry.run.awaits_bundle);
        let mut origins: Vec<_> = awaiting.map(|entry| entry.run.batch.origin).collect();
        origins.sort();
        origins.dedup();
        Ok(origins)
    }

    fn awaiting(&mut self, origin: Origin) -> Result<Vec<Awaiting>> {
        let server = self.server();
        let found = server.contents.runs.iter().filter_map(|(&id, entry)| {
            let run = Run { awaits_bundle: false, ..entry.run.clone() };
            let awaits = entry.run.awaits_bundle && run.batch.origin == origin;
            awaits.then(|| Awaiting { run, positions: vec![after_run(id)] })
        });
        Ok(found.collect())
    }

    fn replace(&mut self, answered: &Awaiting) -> Result<bool> {
        self.server().write(|server| {
            let was_there = server.contents.runs.remove(&answered.positions[0].major).is_some();
            if was_there {
                server.add(&answered.run);
            }
            was_there
        })
    }

    fn note(&mut self, name: &str) -> Result<Vec<u8>> {
        Ok(self.server().contents.notes.get(name).cloned().unwrap_or_default())
    }

    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        self.server().write(|server| {
            let swap = |Swap { name, old, new }: &Swap| {
                let note = server.contents.notes.entry(name.clone()).or_default();
                (note == old).then(|| note.clone_from(new)).is_some()
            };
            swaps.iter().map(swap).collect()
        })
    }

    fn hold(&mut self, frames: &[(u64, Arrival)]) -> Result<u64> {
        self.server().write(|server| {
            let Contents { held, last_held, .. } = &mut server.contents;
            let hold = |frame: &(u64, Arrival)| {
                *last_held += 1;
                held.insert(*last_held, frame.clone());
                u64::from(held.remove(&last_held.saturating_sub(MOST_HELD)).is_some())
            };
            frames.iter().map(hold).sum()
        })
    }

    fn held(&mut self, tag: u64) -> Result<Vec<HeldFrame>> {
        let server = self.server();
        let own = server.contents.held.iter().filter(|(_, (held_for, _))| *held_for == tag);
        let frames = own.map(|(&id, (_, arrival))| HeldFrame { id, arrival: arrival.clone() });
        Ok(frames.take(HELD_A_READ).collect())
    }

    fn release(&mut self, ids: &[u64]) -> Result<()> {
        self.server().contents.held.retain(|id, _| !ids.contains(id));
        Ok(())
    }

    fn skim(&mut self, cursor: &str, see: &mut dyn FnMut(Glance<'_>)) -> Result<Skimmed> {
        let page = self.page(&PageQuery {
            cursor: cursor.to_owned(),
            limit: usize::MAX,
            ..PageQuery::default()
        })?;
        for (result, after) in &page.results {
            see(Glance {
                position: Position::of(after)?,
                device: &result.id.source.device,
                time: result.time,
                bundle: result.bundle,
                encoder: result.origin.encoder,
                k: result.k,
                code: &result.code,
                is_suspect: result.suspect.is_some(),
                answer: &result.answer,
                label: &result.label,
            });
        }
        Ok(Skimmed { cursor: page.cursor, end: page.end })
    }

    fn keep(&mut self, shelf: Shelf, samples: &[Kept]) -> Result<()> {
        self.server().write(|server| {
            let placed = samples.iter().map(|sample| ((shelf, sample.place()), sample.clone()));
            server.contents.kept.extend(placed);
        })
    }

    fn kept(&mut self, shelf: Shelf, after: &str, before: &str) -> Result<Vec<Kept>> {
        let server = self.server();
        let later = server.contents.kept.range((shelf, format!("{after}\0"))..);
        let between =
            later.take_while(|((own, place), _)| *own == shelf && place.as_str() < before);
        Ok(between.take(shelf.step()).map(|(_, sample)| sample.clone()).collect())
    }

    fn expire_kept(&mut self, shelf: Shelf, before: &str) -> Result<usize> {
        let expired = self.kept(shelf, "", before)?;
        for sample in &expired {
            self.server().contents.kept.remove(&(shelf, sample.place()));
        }
        Ok(expired.len())
    }

    fn moment(&mut self) -> Result<Moment> {
        let position = after_run(self.server().contents.last_run);
        Ok(Moment { position, time: Time::now().millis() })
    }

    fn expire_results(&mut self, expiry: Expiry, _: Position) -> Result<Option<Position>> {
        self.server().contents.runs.retain(|&id, entry| {
            let by_stamp =
                after_run(id) <= expiry.by_stamp_through && entry.stored_at < expiry.stamped_before;
            !(after_run(id) <= expiry.through || by_stamp)
        });
        Ok(None)
    }

    fn expire_side(
        &mut self,
        SideExpiry { before, kept }: SideExpiry,
        _: &str,
    ) -> Result<Option<String>> {
        for rows in self.server().contents.side.values_mut() {
            if let Some((&oldest_kept, _)) = rows.range(..=before).nth_back(kept - 1) {
                rows.retain(|&time, _| time >= oldest_kept);
            }
        }
        Ok(None)
    }
}
