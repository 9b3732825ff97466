//! [`Store`] on PostgreSQL. A position is a result's id.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use sidewire_service::delivery::{Origin, Source};

use super::{
    connection::{Connection, Session},
    frames, kept,
    partitions::{self, Head, position},
    results::{self, ResultReader},
    server::Server,
    side,
    text::{escaped, unescaped},
};
use crate::{
    error::Result,
    store::{
        awaiting::Awaiting,
        contract::{
            Arrival, Changes, Expiry, Found, HeldFrame, Moment, SideExpiry, SideRow, Store, Swap,
            TimedRow,
        },
        kept::{Kept, Shelf},
        ledger::{Admission, Ledger},
        page::{Cursor, Page, PageBuilder, PageQuery, Position},
        run::{Run, StoredResult},
        skim::{Glance, RESULTS_A_SKIM, Skimmed},
    },
};

/// One page looks at no more results than this, and fetches no more than that.
const LOOKS_A_PAGE: i64 = 100_000;
const ROWS_A_PAGE: usize = 5000;

pub(crate) struct Postgres {
    connection: Connection,
    results: ResultReader,
}

impl Postgres {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { connection: Connection::new(server), results: ResultReader::default() }
    }
}

/// Of those of `sources` that have one.
fn ledgers<'a>(
    session: &mut Session,
    sources: impl Iterator<Item = &'a Source>,
) -> Result<HashMap<Source, Ledger>> {
    let (devices, epochs): (Vec<_>, Vec<i64>) =
        sources.map(|source| (escaped(&source.device), source.epoch as i64)).unzip();
    // With a limit inside, each is one look in the index, however few rows the planner expects.
    let rows = session.query(
        "SELECT asked.device, asked.epoch, ledger FROM unnest($1::text[], $2::bigint[]) AS asked (device, epoch),
           LATERAL (SELECT ledger FROM sources WHERE device = asked.device AND epoch = asked.epoch LIMIT 1) AS found",
        &[&devices, &epochs],
    )?;
    let read = |row: tokio_postgres::Row| {
        let source = Source {
            device: unescaped(row.try_get(0)?).into(),
            epoch: row.try_get::<_, i64>(1)? as u64,
        };
        Ok((source, Ledger::read(row.try_get(2)?, 0)?))
    };
    rows.into_iter().map(read).collect()
}

fn write_ledgers(session: &mut Session, ledgers: &HashMap<Source, Ledger>) -> Result<()> {
    let devices: Vec<_> = ledgers.keys().map(|source| escaped(&source.device)).collect();
    let epochs: Vec<i64> = ledgers.keys().map(|source| source.epoch as i64).collect();
    let bytes: Vec<Vec<u8>> = ledgers.values().map(Ledger::to_bytes).collect();
    let replace = "INSERT INTO sources SELECT * FROM unnest($1::text[], $2::bigint[], $3::bytea[])
                     ON CONFLICT (device, epoch) DO UPDATE SET ledger = excluded.ledger";
    session.execute(replace, &[&devices, &epochs, &bytes]).map(drop)
}

/// The cursor just after the result `id`.
fn cursor_at(session: &mut Session, id: i64) -> Result<Cursor> {
    let named = "SELECT name FROM history WHERE first_id <= $1 ORDER BY first_id DESC LIMIT 1";
    let name =
        session.query(named, &[&id])?.pop().map(|row| row.try_get::<_, i64>(0)).transpose()?;
    Ok(Cursor { position: position(id), history: name.unwrap_or(0) as u64 })
}

/// The results after a cursor.
struct Unread {
    first_id: i64,
    last_id: i64,
}

/// `None` if there are none. It fails for a cursor of another history.
fn unread(session: &mut Session, cursor: &str) -> Result<Option<Unread>> {
    let cursor = Cursor::parse(cursor)?;
    let after = cursor.map_or(0, |cursor| cursor.position.major as i64);
    let bounds = session.query_one(
        "SELECT last_id, (SELECT min(id) FROM results WHERE id > $1) FROM head",
        &[&after],
    )?;
    let last_id: i64 = bounds.try_get(0)?;
    if let Some(cursor) = cursor
        && (after > last_id || cursor_at(session, after)? != cursor)
    {
        return Err(cursor.foreign());
    }
    Ok(bounds.try_get::<_, Option<i64>>(1)?.map(|first_id| Unread { first_id, last_id }))
}

fn read_page(session: &mut Session, reader: &mut ResultReader, query: &PageQuery) -> Result<Page> {
    let mut page = PageBuilder::new(query);
    let Some(Unread { first_id, last_id }) = unread(session, &query.cursor)? else {
        return Ok(page.finish(true));
    };

    let through = last_id.min(first_id + LOOKS_A_PAGE);
    let most = query.limit.min(ROWS_A_PAGE);
    let rows = session.query(
        "SELECT *, (SELECT name FROM history WHERE first_id <= id ORDER BY first_id DESC LIMIT 1) AS history
           FROM results WHERE id >= $1 AND id <= $2 AND ($3 = '' OR device = $3) AND time_ms >= $4 AND time_ms < $5
           ORDER BY id LIMIT $6",
        &[
            &first_id,
            &through,
            &escaped(&query.device),
            &query.since.unwrap_or(i64::MIN),
            &query.until.unwrap_or(i64::MAX),
            &(most as i64),
        ],
    )?;
    for row in &rows {
        let history = row.try_get::<_, i64>("history")? as u64;
        let after = Cursor { position: position(row.try_get("id")?), history };
        if !page.offer(reader.read(session, row, query.probabilities)?, after) {
            return Ok(page.finish(false));
        }
    }
    if rows.len() == most {
        return Ok(page.finish(false));
    }
    page.pass_over(cursor_at(session, through)?);
    Ok(page.finish(through == last_id))
}

impl Store for Postgres {
    fn probe(&mut self) -> Result<()> {
        self.connection.probe()
    }

    fn put_side(&mut self, rows: &[SideRow]) -> Result<()> {
        self.connection.add(side::bytes(rows), |session| side::put(session, rows))
    }

    fn put_uncached(&mut self, rows: &[SideRow]) -> Result<()> {
        self.connection.add(side::bytes(rows), |session| side::put_as(session, rows, 0))
    }

    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
        self.connection.call(|session| side::as_of(session, wanted))
    }

    fn rows_before(&mut self, key: &str, time: i64, count: usize) -> Result<Vec<TimedRow>> {
        self.connection.call(|session| side::rows_before(session, key, time, count))
    }

    fn changes(&mut self, seen: Option<u64>) -> Result<Changes> {
        self.connection.call(|session| side::changes(session, seen))
    }

    fn ledger(&mut self, source: &Source) -> Result<Ledger> {
        let mut found =
            self.connection.call(|session| ledgers(session, std::iter::once(source)))?;
        Ok(found.remove(source).unwrap_or_default())
    }

    fn append(&mut self, runs: &[Run]) -> Result<Vec<Admission>> {
        self.connection.add(runs.iter().map(Run::bytes).sum(), |session| {
            // The lock also keeps other replicas from the ledgers.
            let head = Head::lock(session)?;
            let mut ledgers = ledgers(session, runs.iter().map(|run| &run.source))?;
            let admit = |run: &Run| ledgers.entry(run.source.clone()).or_default().admit(run);
            let admissions: Vec<Admission> = runs.iter().map(admit).collect();

            let admitted = runs.iter().zip(&admissions).filter(|(_, admission)| admission.is_new());
            let new: Vec<&Run> = admitted.map(|(run, _)| run).collect();
            if !new.is_empty() {
                results::add(session, head, &new)?;
                write_ledgers(session, &ledgers)?;
            }
            Ok(admissions)
        })
    }

    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>> {
        self.connection.call(|session| {
            let rows = session.query(
                "SELECT * FROM results WHERE device = $1 AND epoch = $2 AND seq >= $3 AND seq < $4",
                &[
                    &escaped(&source.device),
                    &(source.epoch as i64),
                    &(seqs.start as i64),
                    &(seqs.end as i64),
                ],
            )?;
            rows.iter().map(|row| self.results.read(session, row, true)).collect()
        })
    }

    fn page(&mut self, query: &PageQuery) -> Result<Page> {
        self.connection.call(|session| read_page(session, &mut self.results, query))
    }

    fn awaited(&mut self) -> Result<Vec<Origin>> {
        let rows = self
            .connection
            .call(|session| session.query("SELECT DISTINCT bundle, encoder FROM awaiting", &[]))?;
        let origin = |row: tokio_postgres::Row| {
            Ok(Origin::from_numbers(
                row.try_get::<_, i64>(0)? as u64,
                row.try_get::<_, i64>(1)? as u64,
            ))
        };
        rows.into_iter().map(origin).collect()
    }

    fn awaiting(&mut self, origin: Origin) -> Result<Vec<Awaiting>> {
        self.connection.call(|session| {
            let runs = session.query(
                "SELECT first_id, last_id FROM awaiting WHERE bundle = $1 AND encoder = $2
                   AND last_id > (SELECT expired_through FROM head) ORDER BY first_id LIMIT 16",
                &[&(origin.bundle.0 as i64), &(origin.encoder_number() as i64)],
            )?;
            let mut awaiting = Vec::new();
            for run in runs {
                let ids: [i64; 2] = [run.try_get(0)?, run.try_get(1)?];
                let select = "SELECT * FROM results WHERE id >= $1 AND id <= $2 ORDER BY id";
                let mut rejected = Vec::new();
                for row in session.query(select, &[&ids[0], &ids[1]])? {
                    rejected.push((
                        position(row.try_get("id")?),
                        self.results.read(session, &row, false)?,
                    ));
                }
                awaiting.extend(Awaiting::of_results(rejected));
            }
            Ok(awaiting)
        })
    }

    fn replace(&mut self, answered: &Awaiting) -> Result<bool> {
        let ids: Vec<i64> =
            answered.positions.iter().map(|position| position.major as i64).collect();
        self.connection.add(answered.run.bytes(), |session| {
            let head = Head::lock(session)?;
            if session.execute("DELETE FROM awaiting WHERE last_id = ANY ($1)", &[&ids])? == 0 {
                return Ok(false);
            }
            session.execute("DELETE FROM stored_results WHERE id = ANY ($1)", &[&ids])?;
            results::add(session, head, &[&answered.run])?;
            Ok(true)
        })
    }

    fn note(&mut self, name: &str) -> Result<Vec<u8>> {
        self.connection.call(|session| frames::note(session, name))
    }

    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        self.connection
            .add(swaps.iter().map(Swap::bytes).sum(), |session| frames::swap(session, swaps))
    }

    fn lease(&mut self, name: &str, holder: u64, term: Duration) -> Result<bool> {
        self.connection.call(|session| frames::lease(session, name, holder, term))
    }

    fn hold(&mut self, frames: &[(u64, Arrival)]) -> Result<u64> {
        let bytes = frames.iter().map(|(_, arrival)| arrival.stored_bytes()).sum();
        self.connection.add(bytes, |session| frames::hold(session, frames))
    }

    fn held(&mut self, tag: u64) -> Result<Vec<HeldFrame>> {
        self.connection.call(|session| frames::held(session, tag))
    }

    fn release(&mut self, ids: &[u64]) -> Result<()> {
        self.connection.call(|session| frames::release(session, ids))
    }

    fn skim(&mut self, cursor: &str, see: &mut dyn FnMut(Glance<'_>)) -> Result<Skimmed> {
        self.connection.call(|session| {
            let Some(Unread { first_id, last_id }) = unread(session, cursor)? else {
                return Ok(Skimmed { cursor: cursor.to_owned(), end: true });
            };
            let through = last_id.min(first_id + RESULTS_A_SKIM as i64);
            results::skim(session, first_id..=through, see)?;
            Ok(Skimmed {
                cursor: cursor_at(session, through)?.to_string(),
                end: through == last_id,
            })
        })
    }

    fn keep(&mut self, shelf: Shelf, samples: &[Kept]) -> Result<()> {
        self.connection.add(samples.iter().map(Kept::bytes).sum(), |session| {
            kept::put(session, shelf, samples)
        })
    }

    fn kept(&mut self, shelf: Shelf, after: &str, before: &str) -> Result<Vec<Kept>> {
        self.connection.call(|session| kept::between(session, shelf, after, before))
    }

    fn expire_kept(&mut self, shelf: Shelf, before: &str) -> Result<usize> {
        self.connection.call(|session| kept::expire(session, shelf, before))
    }

    fn moment(&mut self) -> Result<Moment> {
        let now =
            "SELECT last_id, (extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM head";
        let row = self.connection.call(|session| session.query_one(now, &[]))?;
        Ok(Moment { position: position(row.try_get(0)?), time: row.try_get(1)? })
    }

    fn expire_results(&mut self, expiry: Expiry, from: Position) -> Result<Option<Position>> {
        Ok(self.connection.call(|session| partitions::expire(session, expiry))?.then_some(from))
    }

    fn expire_side(&mut self, expiry: SideExpiry, from: &str) -> Result<Option<String>> {
        self.connection.call(|session| side::expire(session, expiry, from))
    }
}
