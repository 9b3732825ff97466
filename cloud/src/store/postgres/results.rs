//! A result as a row of `stored_results`. Other programs read these columns.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sidewire_model::{Basis, BundleId, Estimate, Suspect};
use sidewire_service::delivery::{Answer, Origin, SampleId, Source};
use tokio_postgres::{
    Row,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::{
    connection::Session,
    partitions::{Head, position},
    text::{escaped, unescaped},
};
use crate::{
    error::{Error, Result},
    store::{
        run::{KEPT_LABELS, Run, StoredResult, basis_named, kept_labels, suspect_named},
        skim::Glance,
    },
};

/// Of the table's columns, in order.
const TYPES: [Type; 26] = [
    Type::INT8,
    Type::INT8,
    Type::INT8,
    Type::TIMESTAMPTZ,
    Type::INT8,
    Type::INT8,
    Type::TIMESTAMPTZ,
    Type::FLOAT8,
    Type::FLOAT8,
    Type::FLOAT8,
    Type::FLOAT4,
    Type::INT4,
    Type::INT4,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::BYTEA,
    Type::FLOAT4_ARRAY,
    Type::INT4_ARRAY,
    Type::TEXT_ARRAY,
];
/// About 4700 BC. An earlier time would fail the commit, and every device's results with it.
const MOST_MILLIS_BEFORE_1970: u64 = 210_000_000_000_000;

fn timestamp(millis: i64) -> SystemTime {
    match u64::try_from(millis) {
        Ok(since) => UNIX_EPOCH + Duration::from_millis(since),
        Err(_) => {
            UNIX_EPOCH - Duration::from_millis(millis.unsigned_abs().min(MOST_MILLIS_BEFORE_1970))
        }
    }
}

async fn write_rows(
    mut rows: std::pin::Pin<&mut BinaryCopyInWriter>,
    run: &Run,
    first_id: i64,
    now: SystemTime,
) -> Result<()> {
    let Run { source, usual_key, batch, answers, .. } = run;
    let device = escaped(&source.device);
    let bundle = answers.bundle.to_string();
    let made_by = Some(batch.origin.bundle).filter(|&id| id != answers.bundle).map(String::from);
    let encoder = batch.origin.encoder.map(String::from);
    let reason = answers.is_rejected().then(|| escaped(&answers.reason));

    for (index, sample) in batch.samples(usual_key).enumerate() {
        let answer = answers.each[index];
        let labelled = answer.has_label().then_some(answer);
        let all = answers.probabilities_of(index);
        let kept = (all.len() > KEPT_LABELS).then(|| kept_labels(all));
        let some: Option<Vec<f32>> =
            kept.as_ref().map(|kept| kept.iter().map(|&label| all[label]).collect());
        let row: [&(dyn ToSql + Sync); TYPES.len()] = [
            &(first_id + index as i64),
            &(source.epoch as i64),
            &(sample.seq as i64),
            &timestamp(sample.time),
            &sample.time,
            &answer.side_time,
            &now,
            &answer.estimate.map(|estimate| estimate.value),
            &answer.estimate.map(|estimate| estimate.low),
            &answer.estimate.map(|estimate| estimate.high),
            &labelled.map(|answer| answer.confidence),
            &labelled.map(|answer| answer.label as i32),
            &(batch.codes.k as i32),
            &device,
            &escaped(sample.key),
            &answers.label(index).map(escaped),
            &answer.basis.name(),
            &sample.suspect.map(Suspect::name),
            &reason,
            &bundle,
            &made_by,
            &encoder,
            &sample.code,
            &some.as_deref().unwrap_or(all),
            &kept.map(|kept| Vec::from_iter(kept.into_iter().map(|label| label as i32))),
            &Some(answers.sensors_of(index)).filter(|names| !names.is_empty()),
        ];
        rows.as_mut().write(&row).await?;
    }
    Ok(())
}

/// Stores `runs` as the newest results. `head` is of the transaction that is open.
pub(super) fn add(session: &mut Session, head: Head, runs: &[&Run]) -> Result<()> {
    if runs.is_empty() {
        return Ok(());
    }
    let now = head.now;
    let ids = head.allot(session, runs.iter().map(|run| run.batch.count()).sum())?;
    let mut next_id = ids.start;
    let mut placed = Vec::new();
    let mut listed = Vec::new();
    for run in runs {
        let first_id = next_id;
        next_id += run.batch.count() as i64;
        placed.push((run, first_id));
        let origin = run.batch.origin;
        if run.awaits_bundle {
            let (bundle, encoder) = (origin.bundle.0 as i64, origin.encoder_number() as i64);
            let awaiting = "INSERT INTO awaiting VALUES ($1, $2, $3, $4)";
            session.execute(awaiting, &[&first_id, &(next_id - 1), &bundle, &encoder])?;
        } else if !run.answers.is_rejected() && !listed.contains(&run.answers.bundle) {
            list_labels(session, run)?;
            listed.push(run.answers.bundle);
        }
    }

    let copy = session.statement("COPY stored_results FROM STDIN (FORMAT binary)")?;
    session.server.wait(async {
        let mut rows = pin!(BinaryCopyInWriter::new(session.client.copy_in(&copy).await?, &TYPES));
        for (run, first_id) in placed {
            write_rows(rows.as_mut(), run, first_id, now).await?;
        }
        Ok(rows.finish().await.map(drop)?)
    })?
}

fn list_labels(session: &mut Session, run: &Run) -> Result<()> {
    let id = run.answers.bundle.to_string();
    if session.query("SELECT FROM bundles WHERE id = $1", &[&id])?.is_empty() {
        let labels: Vec<_> = run.answers.labels.iter().map(|label| escaped(label)).collect();
        session.execute("INSERT INTO bundles VALUES ($1, $2)", &[&id, &labels])?;
    }
    Ok(())
}

pub(super) fn skim(
    session: &mut Session,
    ids: RangeInclusive<i64>,
    see: &mut dyn FnMut(Glance<'_>),
) -> Result<()> {
    let rows = session.query(
        "SELECT id, device, time_ms, bundle, k, code, suspect IS NOT NULL, basis, label_index, confidence, value, label,
                CASE WHEN sensors IS NOT NULL THEN encoder END
           FROM stored_results WHERE id >= $1 AND id <= $2 ORDER BY id",
        &[ids.start(), ids.end()],
    )?;
    for row in rows {
        let value: Option<f64> = row.try_get(10)?;
        let answer = Answer {
            basis: basis_named(row.try_get(7)?).unwrap_or(Basis::Rejected),
            label: row.try_get::<_, Option<i32>>(8)?.unwrap_or(0) as u32,
            confidence: row.try_get::<_, Option<f32>>(9)?.unwrap_or(0.0),
            estimate: value.map(|value| Estimate::new(value, value, value)),
            ..Answer::REJECTED
        };
        see(Glance {
            position: position(row.try_get(0)?),
            device: &unescaped(row.try_get(1)?),
            time: row.try_get(2)?,
            bundle: row.try_get::<_, &str>(3)?.parse().map_err(Error::Store)?,
            encoder: row.try_get::<_, Option<&str>>(12)?.and_then(|id| id.parse().ok()),
            k: row.try_get::<_, i32>(4)? as u32,
            code: row.try_get(5)?,
            is_suspect: row.try_get(6)?,
            answer: &answer,
            label: &unescaped(row.try_get::<_, Option<&str>>(11)?.unwrap_or_default()),
        });
    }
    Ok(())
}

/// Reads rows that have every column of `results`, and remembers their bundles' labels.
#[derive(Default)]
pub(super) struct ResultReader {
    labels: HashMap<BundleId, Arc<[String]>>,
}

impl ResultReader {
    fn labels(&mut self, session: &mut Session, bundle: BundleId) -> Result<Arc<[String]>> {
        if let Some(labels) = self.labels.get(&bundle) {
            return Ok(Arc::clone(labels));
        }
        let row = session
            .query_one("SELECT labels FROM bundles WHERE id = $1", &[&bundle.to_string()])?;
        let labels: Arc<[String]> =
            row.try_get::<_, Vec<&str>>(0)?.into_iter().map(unescaped).collect();
        self.labels.insert(bundle, Arc::clone(&labels));
        Ok(labels)
    }

    fn probabilities(
        &mut self,
        session: &mut Session,
        row: &Row,
        bundle: BundleId,
    ) -> Result<Vec<(String, f32)>> {
        let probabilities: Vec<f32> = row.try_get("probabilities")?;
        if probabilities.is_empty() {
            return Ok(Vec::new());
        }
        let labels = self.labels(session, bundle)?;
        let kept: Option<Vec<i32>> = row.try_get("kept_labels")?;
        let named = |(at, probability): (usize, f32)| {
            let label =
                kept.as_ref().map_or(Some(at), |kept| kept.get(at).map(|&label| label as usize))?;
            Some((labels.get(label)?.clone(), probability))
        };
        Ok(probabilities.into_iter().enumerate().filter_map(named).collect())
    }

    pub(super) fn read(
        &mut self,
        session: &mut Session,
        row: &Row,
        with_probabilities: bool,
    ) -> Result<StoredResult> {
        let text = |column| row.try_get::<_, Option<&str>>(column);
        let own_text = |column| Ok::<_, Error>(text(column)?.map(unescaped).unwrap_or_default());
        let number = |column| row.try_get::<_, i64>(column);
        let bundle: BundleId = own_text("bundle")?.parse().map_err(Error::Store)?;
        let origin = Origin {
            bundle: text("made_by")?.map_or(Ok(bundle), str::parse).map_err(Error::Store)?,
            encoder: text("encoder")?.map(str::parse).transpose().map_err(Error::Store)?,
        };
        let value: Option<f64> = row.try_get("value")?;
        let estimate =
            |value| Ok::<_, Error>(Estimate::new(value, row.try_get("low")?, row.try_get("high")?));
        let answer = Answer {
            basis: text("basis")?.and_then(basis_named).unwrap_or(Basis::Rejected),
            label: row.try_get::<_, Option<i32>>("label_index")?.unwrap_or(0) as u32,
            confidence: row.try_get::<_, Option<f32>>("confidence")?.unwrap_or(0.0),
            estimate: value.map(estimate).transpose()?,
            side_time: row.try_get("side_time_ms")?,
            ..Answer::REJECTED
        };
        let source = Source { device: own_text("device")?.into(), epoch: number("epoch")? as u64 };
        Ok(StoredResult {
            id: SampleId { source, seq: number("seq")? as u64 },
            key: own_text("key")?,
            time: number("time_ms")?,
            origin,
            k: row.try_get::<_, i32>("k")? as u32,
            code: row.try_get("code")?,
            suspect: text("suspect")?.map(suspect_named),
            bundle,
            answer,
            sensors: row.try_get::<_, Option<_>>("sensors")?.unwrap_or_default(),
            label: own_text("label")?,
            probabilities: match with_probabilities {
                true => self.probabilities(session, row, bundle)?,
                false => Vec::new(),
            },
            reason: own_text("reason")?,
        })
    }
}
