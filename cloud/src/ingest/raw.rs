//! The raw X that some samples bring.

use serde_json::value::RawValue;
use sidewire_model::Basis;
use sidewire_service::delivery::{Batch, RAW_BYTES, Receipt, SampleId, Source};

use crate::{
    error::{Error, Result},
    store::Kept,
};

fn check(raw: &str) -> Result<()> {
    if raw.len() > RAW_BYTES {
        return Err(Error::Invalid(format!(
            "a raw sample has {} bytes; the limit is 1 MiB",
            raw.len()
        )));
    }
    let is_object = raw.starts_with('{') && serde_json::from_str::<&RawValue>(raw).is_ok();
    if is_object { Ok(()) } else { Err(Error::invalid("a raw sample is not a JSON object")) }
}

/// Takes the raw X out of `batch`, whose results do not hold it.
pub(super) fn take(batch: &mut Batch, source: &Source, usual_key: &str) -> Result<Vec<Kept>> {
    let raws = std::mem::take(&mut batch.raws).into_iter().enumerate();
    let keep = |(index, raw): (usize, String)| {
        check(&raw)?;
        let sample = batch.sample(index, usual_key);
        Ok(Kept {
            id: SampleId { source: source.clone(), seq: sample.seq },
            key: sample.key.to_owned(),
            time: sample.time,
            origin: batch.origin,
            k: batch.codes.k,
            code: sample.code.to_vec(),
            is_side_stale: false,
            truth: None,
            distance: 0,
            score: None,
            raw,
        })
    };
    raws.filter(|(_, raw)| !raw.is_empty()).map(keep).collect()
}

/// Gives a sample the epoch that its result is stored under, and that result's view of its side row.
pub(super) fn follow_result(sample: &mut Kept, receipt: &Receipt) {
    let seq = sample.id.seq;
    sample.id.source.epoch = receipt.epoch_of(seq, sample.id.source.epoch);
    let answers = receipt.answers.iter().find(|answers| answers.seqs().contains(&seq));
    let answer = answers.map(|answers| answers.each[(seq - answers.first_seq) as usize]);
    sample.is_side_stale = answer.is_some_and(|answer| answer.basis == Basis::SideStale);
}
