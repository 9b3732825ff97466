//! Sends late labels, and keeps count of those that match nothing.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use prost::Message;
use serde::Serialize;
use sidewire_data::{
    BadRowCount, Cell, KeyColumns, Record, Time,
    limits::{MESSAGE_BYTES, NAME_BYTES},
};
use sidewire_model::{Field, Manifest};
use sidewire_proto::v1::{Label, PutLabelsRequest, SampleId, Truth, truth::Kind};
use sidewire_service::BadInput;

use crate::{live::Feed, remote::Remote};

/// Each call may search all results, so calls are large.
const LABELS_A_CALL: usize = 100_000;
const BYTES_A_CALL: usize = MESSAGE_BYTES * 3 / 4;
/// So many unmatched labels are each logged.
const LOGGED: usize = 10;
/// With more classes that no bundle has, a file's column is taken for the wrong one.
const MOST_NEW_CLASSES: usize = 16;

/// How a row names its samples.
pub(crate) enum Naming {
    /// By the columns of a result line.
    Id,
    /// `device` stands for the key, where no column has one.
    Key { columns: KeyColumns, device: Option<String> },
}

/// The column of right answers.
pub(crate) enum Answer {
    Class(String),
    /// It is read as the bundle's own target is.
    Number(Box<Field>),
}

#[derive(Default, Serialize)]
pub(crate) struct Counts {
    /// The rows that have a label.
    pub(crate) labels: u64,
    pub(crate) matched: u64,
    pub(crate) unmatched: u64,
    /// The rows that have none.
    pub(crate) empty: u64,
}

pub(crate) struct LabelFeed {
    pub(crate) remote: Remote,
    pub(crate) naming: Naming,
    pub(crate) answer: Answer,
    pub(crate) within: Duration,
    pub(crate) is_live: bool,
    pub(crate) bad_rows: BadRowCount,
    /// The cloud's bundles, when the feed started.
    pub(crate) served: Vec<Manifest>,
    pub(crate) state: FeedState,
}

#[derive(Default)]
pub(crate) struct FeedState {
    pub(crate) counts: Counts,
    waiting: Vec<Label>,
    /// Where each of `waiting` is in its file.
    places: Vec<String>,
    waiting_bytes: usize,
    unknown_classes: BTreeSet<String>,
}

fn whole_number(cell: Cell<'_>) -> sidewire_data::Result<u64> {
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..2f64.powi(53)).contains(number);
    let number = cell.number()?.filter(is_whole);
    number.map(|number| number as u64).ok_or_else(|| cell.error("it must be a whole number"))
}

impl Naming {
    pub(crate) const ID_COLUMNS: [&str; 3] = ["device", "epoch", "seq"];

    fn label(&self, record: &Record, kind: Kind) -> sidewire_data::Result<Label> {
        let mut label = Label { truth: Some(Truth { kind: Some(kind) }), ..Label::default() };
        match self {
            Self::Id => {
                let [device, epoch, seq] = Self::ID_COLUMNS.map(|column| record.cell(column));
                let device = device?.key()?.into_owned();
                label.id = Some(SampleId {
                    device,
                    epoch: whole_number(epoch?)?,
                    seq: whole_number(seq?)?,
                });
            }
            Self::Key { columns, device } => {
                label.key =
                    columns.key(record)?.map(String::from).or(device.clone()).unwrap_or_default();
                label.time = columns.sample_time(record)?.map(Time::millis);
            }
        }
        Ok(label)
    }
}

impl Answer {
    fn read(&self, record: &Record) -> sidewire_data::Result<Option<Kind>> {
        match self {
            Self::Class(column) => {
                let cell = record.optional_cell(column)?;
                match cell.text()? {
                    Some(class) if class.len() > NAME_BYTES => {
                        Err(cell.error("a label has at most 1 KiB"))
                    }
                    class => Ok(class.map(|class| Kind::Label(class.into_owned()))),
                }
            }
            Self::Number(field) => {
                let cell = record.optional_cell(&field.column)?.with_missing(&field.missing);
                Ok(cell.number_in(field.unit.as_deref())?.map(Kind::Value))
            }
        }
    }
}

impl LabelFeed {
    fn take(&mut self, record: &Record) -> sidewire_data::Result<()> {
        let Some(kind) = self.answer.read(record)? else {
            self.state.counts.empty += 1;
            return Ok(());
        };
        if let Kind::Label(class) = &kind {
            self.report_if_unknown(class, record);
        }
        let label = self.naming.label(record, kind)?;
        self.state.waiting_bytes += 4 + label.encoded_len();
        self.state.waiting.push(label);
        self.state.places.push(record.to_string());
        Ok(())
    }

    fn report_if_unknown(&mut self, class: &str, record: &Record) {
        let reported = &mut self.state.unknown_classes;
        let is_known = self.served.iter().any(|manifest| manifest.labels.position(class).is_some());
        if !is_known && reported.len() <= MOST_NEW_CLASSES && reported.insert(class.to_owned()) {
            tracing::warn!(
                "{record}: no served bundle has the class {class:?}. `refit` can learn it. If it means no label, pass --missing"
            );
        }
    }
}

impl Feed for LabelFeed {
    fn add(&mut self, record: sidewire_data::Result<Record>) -> Result<()> {
        let Err(error) = record.and_then(|record| self.take(&record)) else {
            let state = &self.state;
            if state.unknown_classes.len() > MOST_NEW_CLASSES && !self.is_live {
                bail!(BadInput(format!(
                    "over {MOST_NEW_CLASSES} of these classes are in no served bundle. Is --label the right \
                     column? If so, send fewer new classes at once. {} labels are stored",
                    state.counts.matched
                )));
            }
            let is_full =
                state.waiting.len() >= LABELS_A_CALL || state.waiting_bytes >= BYTES_A_CALL;
            return if is_full { self.flush() } else { Ok(()) };
        };
        let Err(error) = self.bad_rows.pass(error) else { return Ok(()) };
        self.flush()?;
        Err(match self.state.counts.matched {
            0 => error.into(),
            matched => {
                error.advise(format!("The {matched} labels before it that match are stored")).into()
            }
        })
    }

    fn flush(&mut self) -> Result<()> {
        let FeedState { counts, waiting, places, waiting_bytes, .. } = &mut self.state;
        let mut is_matched = vec![false; waiting.len()];
        let within = self.within.as_millis().try_into().unwrap_or(u64::MAX);
        let mut request =
            PutLabelsRequest { labels: std::mem::take(waiting), within, cursor: String::new() };
        *waiting_bytes = 0;
        while !request.labels.is_empty() {
            let reply = self.remote.call_feedback(async |client| {
                Ok(client.put_labels(request.clone()).await?.into_inner())
            })?;
            is_matched
                .iter_mut()
                .zip(reply.matched)
                .for_each(|(is_matched, samples)| *is_matched |= samples > 0);
            if reply.end {
                break;
            }
            request.cursor = reply.cursor;
        }

        for (is_matched, place) in is_matched.into_iter().zip(places.drain(..)) {
            counts.labels += 1;
            counts.matched += u64::from(is_matched);
            counts.unmatched += u64::from(!is_matched);
            if !is_matched
                && (counts.unmatched <= LOGGED as u64 || counts.unmatched.is_power_of_two())
            {
                tracing::warn!(
                    "{place}: no stored result matches this label ({} so far)",
                    counts.unmatched
                );
            }
        }
        Ok(())
    }
}
