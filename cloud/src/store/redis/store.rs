//! [`Store`] on Valkey or Redis. A position is an entry's id.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{Script, cmd, pipe};
use sidewire_service::delivery::{Origin, Source};

use super::{
    connection::{Connection, Server, new_history},
    entry::{self, Entry, SkimmedEntry, id_of, origin_name, position_of, source_name},
    frames, kept, side,
};
use crate::{
    error::{Error, Result},
    store::{
        awaiting::Awaiting,
        contract::{
            Arrival, Changes, Expiry, Found, HeldFrame, MOST_LINKS, Moment, SideExpiry, SideRow,
            Store, Swap, TimedRow, VERSION_1_AWAITING,
        },
        kept::{Kept, Shelf},
        ledger::{Admission, Ledger},
        page::{Cursor, Page, PageBuilder, PageQuery, Position},
        run::{Run, StoredResult},
        skim::{Glance, Skimmed},
    },
};

/// About the most results in one call to a script, during which the server does nothing else.
const RESULTS_A_CALL: usize = 4096;
/// How often a run is offered again when another replica changes its ledger meanwhile.
const ATTEMPTS: usize = 16;

static APPEND: LazyLock<Script> = LazyLock::new(|| Connection::script(include_str!("append.lua")));

pub(crate) struct Redis {
    connection: Connection,
    /// The one key that every script is given.
    prefix: String,
}

/// A source's ledger as the server holds it.
#[derive(Clone)]
struct Held {
    next_seq: u64,
    bytes: Vec<u8>,
}

/// A run that its ledger has admitted, unless another replica has changed that ledger since.
struct Offer<'a> {
    index: usize,
    run: &'a Run,
    before: Held,
    after: Held,
    admission: Admission,
}

/// As `stream_around` in `common.lua` gives it.
type StreamAround = (u64, bool, String, Option<String>);

/// The name of the store's history. It fails if `cursor` is of another.
fn history_of(cursor: Option<Cursor>, (history, known, last, first): StreamAround) -> Result<u64> {
    let Some(cursor) = cursor else { return Ok(history) };
    let start = cursor.position;
    let first = first.as_deref().map(position_of).transpose()?;
    let expired = start <= position_of(&last)? && first.is_none_or(|first| start < first);
    let same_store = cursor.history == 0 || cursor.history == history;
    if same_store && (known || expired) { Ok(history) } else { Err(cursor.foreign()) }
}

impl Redis {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        let connection = Connection::new(server);
        Self { prefix: connection.key(""), connection }
    }

    fn run<T: redis::FromRedisValue>(
        &mut self,
        script: &str,
        arguments: impl redis::ToRedisArgs,
    ) -> Result<T> {
        let script = Connection::script(script);
        self.connection.call(|server| script.key(&self.prefix).arg(&arguments).invoke(server))
    }

    fn ledgers(&mut self, sources: &[&Source]) -> Result<Vec<Held>> {
        let names: Vec<String> = sources.iter().map(|source| source_name(source)).collect();
        let mut reads = pipe();
        reads.atomic();
        for hash in ["sources", "ledgers"] {
            reads.cmd("HMGET").arg(self.connection.key(hash)).arg(&names);
        }
        let (marks, ledgers): (Vec<Option<String>>, Vec<Option<Vec<u8>>>) =
            self.connection.call(|server| reads.query(server))?;
        let held = marks.into_iter().zip(ledgers).map(|(mark, bytes)| Held {
            next_seq: mark.and_then(|mark| mark.split_once(' ')?.0.parse().ok()).unwrap_or(0),
            bytes: bytes.unwrap_or_default(),
        });
        Ok(held.collect())
    }

    /// Settles the runs whose admission is `None`, but for those whose ledger changes meanwhile.
    fn try_append(&mut self, runs: &[Run], admissions: &mut [Option<Admission>]) -> Result<()> {
        let open: Vec<usize> = (0..runs.len()).filter(|&at| admissions[at].is_none()).collect();
        let sources: Vec<&Source> = open.iter().map(|&at| &runs[at].source).collect();
        let mut ledgers: HashMap<&Source, Held> =
            sources.iter().copied().zip(self.ledgers(&sources)?).collect();

        let mut offers = Vec::new();
        for index in open {
            let run = &runs[index];
            // The next attempt takes a source's next run, once the fate of this one is known.
            let Some(before) = ledgers.remove(&run.source) else { continue };
            let mut ledger = Ledger::read(&before.bytes, before.next_seq)?;
            match ledger.admit(run) {
                admission @ Admission::New(_) => {
                    let after = Held { next_seq: ledger.next_seq(), bytes: ledger.to_bytes() };
                    offers.push(Offer { index, run, before, after, admission });
                }
                refused => {
                    admissions[index] = Some(refused);
                    ledgers.insert(&run.source, before);
                }
            }
        }

        let mut rest = &offers[..];
        while !rest.is_empty() {
            let stored = self.offer_some(rest)?;
            for (offer, stored) in rest.iter().zip(&stored) {
                admissions[offer.index] = stored.then_some(offer.admission);
            }
            rest = &rest[stored.len()..];
        }
        Ok(())
    }

    /// Makes one call's worth of `offers`, and says of each whether it is stored.
    fn offer_some(&mut self, offers: &[Offer<'_>]) -> Result<Vec<bool>> {
        let mut call = APPEND.key(&self.prefix);
        call.arg(new_history());
        let mut results = 0;
        let mut bytes = 0;
        for Offer { run, before, after, .. } in offers {
            let json = entry::results_json(run)?;
            let awaited = run.awaits_bundle.then(|| origin_name(run.batch.origin));
            results += run.batch.count();
            bytes += json.len();
            call.arg(source_name(&run.source));
            call.arg(before.next_seq).arg(&before.bytes).arg(after.next_seq).arg(&after.bytes);
            call.arg(awaited.unwrap_or_default()).arg(json);
            if results >= RESULTS_A_CALL {
                break;
            }
        }
        self.connection.add(bytes, |server| call.invoke(server))
    }
}

impl Store for Redis {
    fn probe(&mut self) -> Result<()> {
        self.connection.probe()
    }

    fn put_side(&mut self, rows: &[SideRow]) -> Result<()> {
        side::put(&mut self.connection, rows)
    }

    fn put_uncached(&mut self, rows: &[SideRow]) -> Result<()> {
        side::put_uncached(&mut self.connection, rows)
    }

    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
        side::as_of(&mut self.connection, wanted)
    }

    fn rows_before(&mut self, key: &str, time: i64, count: usize) -> Result<Vec<TimedRow>> {
        side::rows_before(&mut self.connection, key, time, count)
    }

    fn changes(&mut self, seen: Option<u64>) -> Result<Changes> {
        side::changes(&mut self.connection, seen)
    }

    fn ledger(&mut self, source: &Source) -> Result<Ledger> {
        let held =
            self.ledgers(&[source])?.pop().ok_or_else(|| Error::store("it gave no ledger"))?;
        Ledger::read(&held.bytes, held.next_seq)
    }

    fn append(&mut self, runs: &[Run]) -> Result<Vec<Admission>> {
        let mut admissions = vec![None; runs.len()];
        for _ in 0..runs.len() + ATTEMPTS {
            if admissions.iter().all(Option::is_some) {
                break;
            }
            self.try_append(runs, &mut admissions)?;
        }
        // The sender of a run that kept losing the race looks at the ledger again.
        Ok(admissions.into_iter().map(|each| each.unwrap_or(Admission::Overlaps)).collect())
    }

    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>> {
        let ledger = self.ledger(source)?;
        let wanted = seqs.clone().filter(|&seq| ledger.is_taken(seq)).count();
        let mut results = Vec::new();
        let mut from = String::new();
        for _ in 0..MOST_LINKS / RESULTS_A_CALL {
            let left = wanted - results.len();
            let arguments =
                (source_name(source), &from, seqs.start, seqs.end, left, RESULTS_A_CALL);
            let (next, entries): (String, Vec<Entry>) =
                self.run(include_str!("stored.lua"), arguments)?;
            for found in entries {
                results.push(entry::read(found)?.1);
            }
            if next.is_empty() {
                break;
            }
            from = next;
        }
        Ok(results)
    }

    fn page(&mut self, query: &PageQuery) -> Result<Page> {
        let cursor = Cursor::parse(&query.cursor)?;
        let start = cursor.unwrap_or_default().position;
        let count = query.limit.clamp(100, 1000);
        let (stream, entries): (StreamAround, Vec<Entry>) =
            self.run(include_str!("page.lua"), (id_of(start), count))?;
        let history = history_of(cursor, stream)?;

        let end = entries.len() < count;
        let mut page = PageBuilder::new(query);
        for found in entries {
            let (position, result) = entry::read(found)?;
            if !page.offer(result, Cursor { position, history }) {
                return Ok(page.finish(false));
            }
        }
        Ok(page.finish(end))
    }

    fn skim(&mut self, cursor: &str, see: &mut dyn FnMut(Glance<'_>)) -> Result<Skimmed> {
        let start = Cursor::parse(cursor)?;
        let after = id_of(start.unwrap_or_default().position);
        let (stream, json): (StreamAround, String) =
            self.run(include_str!("skim.lua"), (after, RESULTS_A_CALL / 4))?;
        let history = history_of(start, stream)?;
        let rows: Vec<SkimmedEntry> = serde_json::from_str(&json).map_err(Error::store)?;
        let mut last = None;
        for row in &rows {
            last = Some(
                entry::glance(row, see).ok_or_else(|| Error::store("an entry is not a result"))?,
            );
        }
        let cursor =
            last.map_or(cursor.to_owned(), |position| Cursor { position, history }.to_string());
        Ok(Skimmed { cursor, end: rows.len() < RESULTS_A_CALL / 4 })
    }

    fn awaited(&mut self) -> Result<Vec<Origin>> {
        while self.run(include_str!("upgrade.lua"), (VERSION_1_AWAITING, RESULTS_A_CALL / 4))? {}
        let key = self.connection.key("awaited");
        let names: Vec<String> =
            self.connection.call(|server| cmd("SMEMBERS").arg(&key).query(server))?;
        Ok(names.iter().filter_map(|name| entry::origin_named(name)).collect())
    }

    fn awaiting(&mut self, origin: Origin) -> Result<Vec<Awaiting>> {
        let entries: Vec<Entry> =
            self.run(include_str!("awaiting.lua"), (origin_name(origin), RESULTS_A_CALL / 4))?;
        let mut results = entries.into_iter().map(entry::read).collect::<Result<Vec<_>>>()?;
        results.sort_by(|a, b| a.1.id.cmp(&b.1.id));

        Ok(Awaiting::of_results(results))
    }

    fn replace(&mut self, answered: &Awaiting) -> Result<bool> {
        let run = &answered.run;
        let ids: Vec<String> = answered.positions.iter().copied().map(id_of).collect();
        let names = (source_name(&run.source), origin_name(run.batch.origin));
        let arguments = (new_history(), names, entry::results_json(run)?, ids);
        self.run(include_str!("replace.lua"), arguments)
    }

    fn note(&mut self, name: &str) -> Result<Vec<u8>> {
        frames::note(&mut self.connection, name)
    }

    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        frames::swap(&mut self.connection, swaps)
    }

    fn lease(&mut self, name: &str, holder: u64, term: Duration) -> Result<bool> {
        self.run(include_str!("lease.lua"), (name, holder, term.as_millis() as u64))
    }

    fn hold(&mut self, frames: &[(u64, Arrival)]) -> Result<u64> {
        frames::hold(&mut self.connection, frames)
    }

    fn held(&mut self, tag: u64) -> Result<Vec<HeldFrame>> {
        frames::held(&mut self.connection, tag)
    }

    fn release(&mut self, ids: &[u64]) -> Result<()> {
        self.run(include_str!("release.lua"), ids)
    }

    fn keep(&mut self, shelf: Shelf, samples: &[Kept]) -> Result<()> {
        kept::put(&mut self.connection, shelf, samples)
    }

    fn kept(&mut self, shelf: Shelf, after: &str, before: &str) -> Result<Vec<Kept>> {
        kept::between(&mut self.connection, shelf, after, before)
    }

    fn expire_kept(&mut self, shelf: Shelf, before: &str) -> Result<usize> {
        kept::expire(&mut self.connection, shelf, before)
    }

    /// By the server's clock, so that one replica's wrong clock deletes nothing.
    fn moment(&mut self) -> Result<Moment> {
        let (last, (seconds, micros)): (String, (i64, i64)) =
            self.run("return {(bounds()), redis.call('TIME')}", Vec::<String>::new())?;
        Ok(Moment { position: position_of(&last)?, time: seconds * 1000 + micros / 1000 })
    }

    /// An entry's id is its stamp, and ids never fall, so the expired entries are the first ones.
    fn expire_results(&mut self, expiry: Expiry, from: Position) -> Result<Option<Position>> {
        let after = |position: Position| Position { minor: position.minor + 1, ..position };
        let by_stamp = Position { major: expiry.stamped_before.max(0) as u64, minor: 0 };
        let keep = after(expiry.through).max(by_stamp.min(after(expiry.by_stamp_through)));
        let more: bool = self.run(include_str!("expire.lua"), (id_of(keep), RESULTS_A_CALL))?;
        Ok(more.then_some(from))
    }

    fn expire_side(&mut self, expiry: SideExpiry, from: &str) -> Result<Option<String>> {
        side::expire(&mut self.connection, expiry, from)
    }
}
