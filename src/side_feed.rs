//! Sends side rows with the columns that the cloud's bundles use, and follows their rollouts.

use std::time::{Duration, Instant};

use anyhow::Result;
use sidewire_data::{BadRowCount, Error, KeyColumns, Record, Time, limits::MESSAGE_BYTES};
use sidewire_model::{BundleId, Schema};
use sidewire_proto::v1::{PutSideRequest, SideRow};
use sidewire_service::{BadInput, Failure, wire::BUNDLES};

use crate::{live::Feed, remote::Remote};

/// Calls start this small, and double, so that a cloud with `--client-rate` is not sent a burst.
const FIRST_ROWS_A_CALL: usize = 64;
const ROWS_A_CALL: usize = 5000;
const BYTES_A_CALL: usize = MESSAGE_BYTES / 8;
/// Bundles are remembered after they have gone, since replicas differ during a rollout, and it may
/// be rolled back. Past this many, the earliest that is not served is forgotten.
const REMEMBERED: usize = 16;
/// A row that no known bundle reads makes the feed ask for the bundles again, at most this often.
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// Turns records into side rows for the cloud's bundles.
struct RowMaker {
    keys: KeyColumns,
    chosen: Option<String>,
    /// The S of each bundle that is known, oldest first.
    bundles: Vec<(BundleId, Schema)>,
}

impl RowMaker {
    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.bundles
            .iter()
            .rev()
            .map(|(_, schema)| schema)
            .filter(|schema| !schema.fields.is_empty())
    }

    fn knows(&self, bundle: BundleId) -> bool {
        self.bundles.iter().any(|(id, _)| *id == bundle)
    }

    fn row(&self, record: &Record) -> sidewire_data::Result<SideRow> {
        // Checked here as well as in the cloud, because only here is the row's place known.
        let mut checks = self.schemas().map(|schema| schema.encode(record, &mut Vec::new()));
        if let Some(Err(error)) = checks.next()
            && !checks.any(|check| check.is_ok())
        {
            return Err(error);
        }
        let columns = match &self.chosen {
            Some(list) => record.columns().select(list, &record.to_string())?,
            None => self
                .schemas()
                .flat_map(Schema::columns)
                .filter(|name| record.columns().contains(name))
                .map(str::to_owned)
                .collect(),
        };
        let mut object = serde_json::Map::new();
        for column in columns {
            let cell = record.cell(&column)?;
            let reads_it =
                |schema: &&Schema| schema.columns().any(|name| name.eq_ignore_ascii_case(&column));
            // A cell that one bundle cannot read still goes, for the bundle that can read the row.
            let portable =
                self.schemas().find(reads_it).and_then(|schema| schema.portable(cell).ok());
            let value = portable.unwrap_or_else(|| cell.to_json());
            object.insert(column, value);
        }
        let json = serde_json::Value::Object(object).to_string();
        if json.len() > MESSAGE_BYTES - 4096 {
            return Err(Error::new(
                record,
                format!("as JSON it has {} bytes; the limit is 4 MiB a message", json.len()),
            ));
        }
        let key = self.keys.key(record)?.unwrap_or_default().into_owned();
        Ok(SideRow { key, time: self.keys.side_time(record)?.map(Time::millis), json })
    }
}

pub(crate) struct SideFeed {
    remote: Remote,
    maker: RowMaker,
    live: bool,
    bad_rows: BadRowCount,
    /// The rows that wait, each with its record, so that it can be made again for a new bundle.
    waiting: Vec<(Record, SideRow)>,
    waiting_bytes: usize,
    rows_a_call: usize,
    asked_at: Instant,
    stored: usize,
}

impl SideFeed {
    /// `chosen` lists the columns to send, in place of those that the bundles use.
    pub(crate) fn new(
        remote: Remote,
        keys: KeyColumns,
        chosen: Option<String>,
        live: bool,
        bad_rows: BadRowCount,
    ) -> Result<Self> {
        let mut feed = Self {
            remote,
            maker: RowMaker { keys, chosen, bundles: Vec::new() },
            live,
            bad_rows,
            waiting: Vec::new(),
            waiting_bytes: 0,
            rows_a_call: FIRST_ROWS_A_CALL,
            asked_at: Instant::now(),
            stored: 0,
        };
        feed.learn_bundles()?;
        if feed.maker.schemas().next().is_none() && feed.maker.chosen.is_none() {
            let cause =
                "the cloud's bundles use no side columns. Name the columns to send with --side";
            return Err(BadInput(cause.into()).into());
        }
        Ok(feed)
    }

    /// The most numbers in a row of S.
    pub(crate) fn width(&self) -> usize {
        self.maker.schemas().map(Schema::width).max().unwrap_or(1)
    }

    pub(crate) fn stored(&self) -> usize {
        self.stored
    }

    /// Returns whether any bundle is new.
    fn learn_bundles(&mut self) -> Result<bool> {
        let served = self.remote.manifests()?;
        self.asked_at = Instant::now();
        let has_window = served.iter().any(|manifest| manifest.details.side_window.is_some());
        if has_window && self.maker.keys.time.is_none() {
            tracing::warn!(
                "a bundle reads windows of side rows, and rows without --time make none"
            );
        }
        let any_new = served.iter().any(|manifest| !self.maker.knows(manifest.id));
        let bundles = &mut self.maker.bundles;
        bundles.retain(|(id, _)| served.iter().all(|manifest| manifest.id != *id));
        bundles.drain(..bundles.len().saturating_sub(REMEMBERED));
        bundles.extend(served.into_iter().map(|manifest| (manifest.id, manifest.side_row())));
        Ok(any_new)
    }

    fn pass_over(&mut self, error: Error) -> Result<()> {
        let Err(error) = self.bad_rows.pass(error) else { return Ok(()) };
        self.flush()?;
        Err(match self.stored {
            0 => error.into(),
            stored => error.advise(format!("The {stored} rows before it are stored")).into(),
        })
    }

    /// Makes the waiting rows again, with the columns of the bundles that are now known.
    fn make_again(&mut self) {
        for (record, row) in &mut self.waiting {
            if let Ok(wider) = self.maker.row(record) {
                *row = wider;
            }
        }
    }

    /// The cloud takes all of a call or none, so one row that no served bundle reads would cost the rest.
    fn put_singly(&mut self) -> Result<()> {
        for (record, row) in std::mem::take(&mut self.waiting) {
            match self.put(vec![row]) {
                Ok(_) => self.stored += 1,
                Err(error) if error.downcast_ref().is_some_and(Failure::is_bad_request) => {
                    tracing::warn!("skipped {record}: {error}");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns the bundles that the cloud then serves. One of format version 1 names none.
    fn put(&mut self, rows: Vec<SideRow>) -> Result<Vec<BundleId>> {
        let request = PutSideRequest { rows };
        let reply = self.remote.call(async |client| client.put_side(request.clone()).await)?;
        let listed = reply.metadata().get(BUNDLES).and_then(|ids| ids.to_str().ok());
        Ok(listed.unwrap_or_default().split(',').filter_map(|id| id.parse().ok()).collect())
    }
}

impl Feed for SideFeed {
    fn add(&mut self, record: sidewire_data::Result<Record>) -> Result<()> {
        let record = match record {
            Ok(record) => record,
            Err(error) => return self.pass_over(error),
        };
        let mut row = self.maker.row(&record);
        if row.is_err()
            && self.live
            && self.asked_at.elapsed() > ASK_AGAIN
            && self.learn_bundles()?
        {
            self.make_again();
            row = self.maker.row(&record);
        }
        let row = match row {
            Ok(row) => row,
            Err(error) => return self.pass_over(error),
        };
        let bytes = row.key.len() + row.json.len();
        if self.waiting.len() >= self.rows_a_call || self.waiting_bytes + bytes >= BYTES_A_CALL {
            self.flush()?;
        }
        self.waiting_bytes += bytes;
        self.waiting.push((record, row));
        Ok(())
    }

    /// Stores the rows that wait. If the cloud turns out to have a new bundle, they are stored
    /// again with its columns too.
    fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        loop {
            let outcome = self.put(self.waiting.iter().map(|(_, row)| row.clone()).collect());
            let refused =
                |error: &anyhow::Error| error.downcast_ref().is_some_and(Failure::is_bad_request);
            let may_be_behind = match &outcome {
                Ok(served) => served.iter().any(|&bundle| !self.maker.knows(bundle)),
                Err(error) => refused(error),
            };
            if may_be_behind && self.learn_bundles()? {
                self.make_again();
                continue;
            }
            match outcome {
                Ok(_) => self.stored += self.waiting.len(),
                Err(error) if self.live && refused(&error) => self.put_singly()?,
                Err(error) => return Err(error),
            }
            break;
        }
        if self.waiting.len() >= self.rows_a_call {
            self.rows_a_call = ROWS_A_CALL.min(2 * self.rows_a_call);
        }
        self.waiting.clear();
        self.waiting_bytes = 0;
        Ok(())
    }
}
