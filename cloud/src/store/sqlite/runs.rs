//! The tables `runs` and `sources`, a row at a time.

use std::{collections::HashMap, sync::Arc};

use prost::Message;
use rusqlite::{Connection, OptionalExtension, Row, params};
use sidewire_model::BundleId;
use sidewire_service::delivery::{Answer, Answers, Batch, Source, basis_from_number, basis_number};

use crate::{
    error::{Error, Result},
    store::{
        ledger::Ledger,
        run::{KEPT_LABELS, Run, StoredResult, kept_labels},
    },
};

/// The columns that [`RunReader::read`] expects.
pub(super) const SELECT_RUNS: &str =
    "SELECT id, previous, device, epoch, usual_key, samples, answers FROM runs";

/// Format version 1 wrote the fields up to `reason`.
#[derive(Message)]
struct AnswersRecord {
    #[prost(int32, repeated, tag = "3")]
    bases: Vec<i32>,
    #[prost(uint32, repeated, tag = "4")]
    labels: Vec<u32>,
    #[prost(float, repeated, tag = "5")]
    confidences: Vec<f32>,
    /// The same number for each sample.
    #[prost(float, repeated, tag = "6")]
    probabilities: Vec<f32>,
    #[prost(string, tag = "7")]
    reason: String,
    /// 0 for the bundle that made the codes.
    #[prost(fixed64, tag = "8")]
    bundle: u64,
    #[prost(sint64, repeated, tag = "10")]
    side_ages: Vec<i64>,
    /// The label of each of `probabilities`, or none if every label's is there.
    #[prost(uint32, repeated, tag = "11")]
    kept_labels: Vec<u32>,
    #[prost(double, repeated, tag = "12")]
    estimates: Vec<f64>,
    /// A set for each sample, among `sensor_names`.
    #[prost(bytes, tag = "13")]
    sensors: Vec<u8>,
    #[prost(string, repeated, tag = "14")]
    sensor_names: Vec<String>,
}

fn answers_to_bytes(run: &Run) -> Vec<u8> {
    let answers = &run.answers;
    let labelled = answers.labelled();
    let mut record = AnswersRecord {
        bases: answers.each.iter().map(|answer| basis_number(answer.basis)).collect(),
        labels: labelled.iter().map(|answer| answer.label).collect(),
        confidences: labelled.iter().map(|answer| answer.confidence).collect(),
        probabilities: Vec::new(),
        reason: answers.reason.clone(),
        bundle: if answers.bundle == run.batch.origin.bundle { 0 } else { answers.bundle.0 },
        side_ages: answers.side_ages(&run.batch.times),
        kept_labels: Vec::new(),
        estimates: answers.estimates(),
        sensors: answers.sensor_sets(),
        sensor_names: answers.sensors.to_vec(),
    };
    if answers.labels.len() <= KEPT_LABELS {
        record.probabilities.clone_from(&answers.probabilities);
    } else {
        for all in answers.probabilities.chunks(answers.labels.len()) {
            let kept = kept_labels(all);
            record.probabilities.extend(kept.iter().map(|&label| all[label]));
            record.kept_labels.extend(kept.iter().map(|&label| label as u32));
        }
    }
    record.encode_to_vec()
}

/// A row of `sources`.
pub(super) struct SourceRow {
    pub(super) ledger: Ledger,
    /// The id of the source's newest run, or 0.
    pub(super) last_run: i64,
}

impl SourceRow {
    pub(super) fn read(connection: &Connection, source: &Source) -> Result<Self> {
        let mut query = connection.prepare_cached(
            "SELECT ledger, next_seq, last_run FROM sources WHERE device = ? AND epoch = ?",
        )?;
        let mut rows = query.query(params![source.device, source.epoch as i64])?;
        let Some(row) = rows.next()? else {
            return Ok(Self { ledger: Ledger::default(), last_run: 0 });
        };
        let bytes = row.get_ref(0)?.as_blob().map_err(Error::store)?;
        let ledger = Ledger::read(bytes, row.get::<_, i64>(1)? as u64)?;
        Ok(Self { ledger, last_run: row.get(2)? })
    }

    /// Stores `run` as the source's newest, and this row with it.
    pub(super) fn write_with(&self, write: &Connection, run: &Run, now: i64) -> Result<()> {
        let device = &run.source.device;
        let epoch = run.source.epoch as i64;
        let samples = run.batch.to_bytes();
        let answers = answers_to_bytes(run);
        let id = write
            .prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?
            .insert(params![self.last_run, now, device, epoch, run.usual_key, samples, answers])?;

        let next_seq = self.ledger.next_seq() as i64;
        write.prepare_cached("REPLACE INTO sources VALUES (?, ?, ?, ?, ?)")?.execute(params![
            device,
            epoch,
            next_seq,
            id,
            self.ledger.to_bytes()
        ])?;
        if run.awaits_bundle {
            let origin = run.batch.origin;
            let awaiting = params![id, origin.bundle.0 as i64, origin.encoder_number() as i64];
            write.prepare_cached("INSERT INTO awaiting VALUES (?, ?, ?)")?.execute(awaiting)?;
        }
        Ok(())
    }
}

/// A row of `runs`. The probabilities are beside `run`, because they may be those of only some labels.
pub(super) struct RunRow {
    pub(super) run: Run,
    probabilities: Vec<f32>,
    kept_labels: Vec<u32>,
}

impl RunRow {
    pub(super) fn result(&self, index: usize, with_probabilities: bool) -> StoredResult {
        let each = self.probabilities.len() / self.run.batch.count();
        let named = |at: usize| {
            let label = self.kept_labels.get(at).map_or(at % each, |&label| label as usize);
            Some((self.run.answers.labels.get(label)?.clone(), self.probabilities[at]))
        };
        let own = if with_probabilities { index * each..(index + 1) * each } else { 0..0 };
        StoredResult { probabilities: own.filter_map(named).collect(), ..self.run.result(index) }
    }
}

/// Reads runs, and remembers their bundles' labels.
#[derive(Default)]
pub(super) struct RunReader {
    labels: HashMap<BundleId, Arc<[String]>>,
}

impl RunReader {
    fn labels(&mut self, connection: &Connection, bundle: BundleId) -> Result<Arc<[String]>> {
        if let Some(labels) = self.labels.get(&bundle) {
            return Ok(Arc::clone(labels));
        }
        let query = "SELECT labels FROM bundles WHERE id = ?";
        let json: Option<String> =
            connection.query_row(query, [bundle.0 as i64], |row| row.get(0)).optional()?;
        let Some(json) = json else { return Ok(Arc::default()) };
        let labels: Arc<[String]> = serde_json::from_str(&json).map_err(Error::store)?;
        self.labels.insert(bundle, Arc::clone(&labels));
        Ok(labels)
    }

    pub(super) fn batch(row: &Row<'_>) -> Result<Batch> {
        Batch::from_bytes(row.get_ref(5)?.as_blob().map_err(Error::store)?).map_err(Error::Store)
    }

    /// `None` for a run that a later one has replaced.
    pub(super) fn read(
        &mut self,
        connection: &Connection,
        row: &Row<'_>,
    ) -> Result<Option<RunRow>> {
        let bytes = row.get_ref(6)?.as_blob().map_err(Error::store)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let record = AnswersRecord::decode(bytes).map_err(Error::store)?;
        let batch = Self::batch(row)?;

        let bundle = if record.bundle == 0 { batch.origin.bundle } else { BundleId(record.bundle) };
        let labels = self.labels(connection, bundle)?;
        let mut answers = Answers::new(batch.first_seq, batch.codes.k, bundle, labels);
        answers.each.extend((0..batch.count()).map(|index| Answer {
            basis: basis_from_number(record.bases.get(index).copied().unwrap_or(-1)),
            label: record.labels.get(index).copied().unwrap_or(0),
            confidence: record.confidences.get(index).copied().unwrap_or(0.0),
            ..Answer::REJECTED
        }));
        answers.set_side_ages(&record.side_ages, &batch.times);
        answers.set_estimates(&record.estimates);
        answers.set_sensors(record.sensor_names.into(), &record.sensors);
        answers.reason = record.reason;

        let run = Run {
            source: Source { device: row.get(2)?, epoch: row.get::<_, i64>(3)? as u64 },
            usual_key: row.get(4)?,
            batch,
            answers,
            awaits_bundle: false,
            follows: None,
        };
        Ok(Some(RunRow {
            run,
            probabilities: record.probabilities,
            kept_labels: record.kept_labels,
        }))
    }
}
