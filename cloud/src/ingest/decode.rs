//! From codes, and all that they have been joined with, to answers.

use std::sync::Arc;

use sidewire_model::{Code, SensorSet};
use sidewire_service::delivery::{AnswerInputs, Answers};

use super::query::Query;
use crate::{
    bundles::{CloudHalf, Served},
    error::Result,
    sides::{FoundCode, Joined, SensorCode},
};

/// Samples decoded together, few enough to stay in the processor's cache.
const SAMPLES_A_DECODE: usize = 256;

pub(super) struct Decoded {
    pub(super) answers: Answers,
    /// Whether a better side row or code for some sample may still be on its way.
    pub(super) worth_waiting: bool,
}

/// One sensor's code for one sample.
#[derive(Clone, Copy)]
struct Offered<'a> {
    code: Code<'a>,
    is_suspect: bool,
}

/// `None` if the sensor's device runs another encoder, as during a rollout.
fn offer<'a>(served: &Served, sensor: usize, stored: &'a SensorCode) -> Option<Offered<'a>> {
    let quantiser = served.manifest().quantiser;
    let rung = quantiser
        .rung(stored.k as usize)
        .ok()
        .filter(|_| stored.encoder == served.encoders[sensor])?;
    Some(Offered { code: quantiser.code(&stored.code, rung).ok()?, is_suspect: stored.is_suspect })
}

/// For each sample of the queries in turn, an entry for each sensor: its code, if the answer uses it.
fn used_codes<'a>(
    queries: &[&'a Query],
    others: &'a [Vec<FoundCode>],
) -> Result<Vec<Option<Code<'a>>>> {
    let served = &queries[0].served;
    let manifest = served.manifest();
    let mut used = Vec::new();
    let mut offers = vec![None; manifest.sensor_count()];
    let samples =
        queries.iter().flat_map(|query| (0..query.batch.count()).map(move |index| (*query, index)));
    for (at, (Query { batch, rung, .. }, index)) in samples.enumerate() {
        for (sensor, found) in others.iter().enumerate() {
            let stored = found.get(at).and_then(|found| found.code.as_ref());
            offers[sensor] = stored.and_then(|stored| offer(served, sensor, stored));
        }
        offers[manifest.own_position()] = Some(Offered {
            code: manifest.quantiser.code(batch.code(index), *rung)?,
            is_suspect: batch.suspects.get(index).is_some_and(Option::is_some),
        });

        let chosen = SensorSet::used(offers.iter().map(|offer| Some((*offer)?.is_suspect)));
        used.extend(
            offers
                .iter()
                .enumerate()
                .map(|(sensor, offer)| Some(offer.filter(|_| chosen.contains(sensor))?.code)),
        );
    }
    Ok(used)
}

/// `codes` has an entry for each sensor.
fn inputs(side: &Joined, codes: &[Option<Code<'_>>]) -> AnswerInputs {
    let several = if codes.len() > 1 { codes } else { &[] };
    AnswerInputs {
        basis: side.basis,
        side_time: side.side_time,
        sensors: (0..several.len()).filter(|&sensor| several[sensor].is_some()).collect(),
        k: codes.iter().flatten().map(|code| code.rung().k()).min().unwrap_or(0),
    }
}

/// The queries share a bundle and a sensor. `joined` has an entry for each of their samples. So has the
/// list in `others` for each other sensor, unless it is empty.
pub(super) fn decode(
    half: &dyn CloudHalf,
    queries: &[&Query],
    joined: &[Joined],
    others: &[Vec<FoundCode>],
) -> Result<Vec<Decoded>> {
    let served = &queries[0].served;
    let sensors = served.manifest().sensor_count();
    let codes = used_codes(queries, others)?;
    let tables: Vec<_> = joined.iter().map(|side| side.table.as_ref()).collect();
    let mut posteriors = Vec::with_capacity(joined.len());
    for (codes, tables) in
        codes.chunks(sensors * SAMPLES_A_DECODE).zip(tables.chunks(SAMPLES_A_DECODE))
    {
        posteriors.extend(half.decode(codes, tables)?);
    }

    let mut answered = posteriors.iter().zip(joined).zip(codes.chunks(sensors)).enumerate();
    let decoded = queries.iter().map(|Query { batch, .. }| {
        let labels = Arc::clone(&served.labels);
        let mut answers = Answers::new(batch.first_seq, batch.codes.k, served.id(), labels);
        answers.sensors = Arc::clone(&served.sensor_names);
        answers.each.reserve_exact(batch.count());
        answers.probabilities.reserve_exact(batch.count() * served.labels.len());
        let mut worth_waiting = false;
        for (at, ((posterior, side), codes)) in answered.by_ref().take(batch.count()) {
            answers.push(served.manifest(), posterior, inputs(side, codes));
            worth_waiting |= side.worth_waiting;
            worth_waiting |=
                others.iter().filter_map(|found| found.get(at)).any(|found| found.worth_waiting);
        }
        Decoded { answers, worth_waiting }
    });
    Ok(decoded.collect())
}
