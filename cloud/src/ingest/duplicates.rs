//! Samples whose numbers are taken: the same samples again, or others from a copy of the spool.

use std::{collections::HashMap, ops::Range, sync::Arc};

use sha2::{Digest, Sha256};
use sidewire_model::Quantiser;
use sidewire_service::delivery::{Answer, Answers, Batch, BootId, Sample, Source};

use crate::{
    bundles::Catalog,
    error::Result,
    store::{Ledger, Store, StoredResult},
};

/// What a sample is, given what the store holds under its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    /// The number is free.
    New,
    /// The sample is stored already.
    Duplicate,
    /// The number is another sample's.
    Conflict,
}

/// What makes a sample the same as the one that is stored under its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    /// Its time, key and code.
    Exact,
    /// For a frame with a counter, whose times are not exact: its key and code, and a time within so
    /// many milliseconds.
    Within(u64),
    /// For one such frame whose times prove nothing: its key and code, and those of the rest of its run.
    WholeRun,
}

impl Likeness {
    fn slack(self) -> u64 {
        match self {
            Self::Exact => 0,
            Self::Within(slack) => slack,
            Self::WholeRun => u64::MAX,
        }
    }
}

/// What the store holds under a run's numbers.
pub(super) struct Held {
    ledger: Ledger,
    /// By number. A taken number has none if its result has expired, or is too far back.
    results: HashMap<u64, StoredResult>,
}

/// Whether two codes from one encoder are the same, but for being cut to different rungs. Without
/// the encoder's `quantiser`, the padding of the shorter one's last byte has to match too.
fn one_is_prefix(a: (&[u8], u32), b: (&[u8], u32), quantiser: Option<Quantiser>) -> bool {
    let ((short, features), (long, long_features)) = if a.1 <= b.1 { (a, b) } else { (b, a) };
    if features == long_features {
        return short == long;
    }
    let Some((bits, Ok(rung))) = quantiser.map(|whole| (whole.bits, whole.rung(features as usize)))
    else {
        return long.starts_with(short);
    };
    let mut cut = Vec::new();
    bits.shorten(long, rung, &mut cut);
    cut == short
}

fn is_same(
    sample: Sample<'_>,
    batch: &Batch,
    stored: &StoredResult,
    likeness: Likeness,
    quantiser: Option<Quantiser>,
) -> bool {
    let same_code = if batch.origin.encodes_like(stored.origin) {
        one_is_prefix((sample.code, batch.codes.k), (&stored.code, stored.k), quantiser)
    } else {
        // A second reading of a file may meet a newer bundle.
        batch.reread
    };
    let same_time = batch.reread || sample.time.abs_diff(stored.time) <= likeness.slack();
    same_code && same_time && sample.key == stored.key
}

/// Where a sample goes when its number in `epoch` is another's. Every replica derives the same,
/// so the sample finds itself there if it is sent again.
pub(super) fn next_epoch(epoch: u64, boot: BootId) -> u64 {
    let hash = Sha256::digest([epoch.to_be_bytes(), boot.0.to_be_bytes()].as_flattened());
    hash.iter().take(6).fold(0, |epoch, &byte| epoch << 8 | u64::from(byte))
}

impl Held {
    pub(super) fn read(store: &mut dyn Store, source: &Source, seqs: Range<u64>) -> Result<Self> {
        // The ledger first: a number that is taken in between is then found among the results.
        let ledger = store.ledger(source)?;
        let any_taken = seqs.clone().any(|seq| ledger.is_taken(seq));
        let results = if any_taken { store.stored(source, seqs)? } else { Vec::new() };
        let results = results.into_iter().map(|result| (result.id.seq, result));
        Ok(Self { ledger, results: results.collect() })
    }

    fn find(
        &self,
        sample: Sample<'_>,
        batch: &Batch,
        likeness: Likeness,
        quantiser: Option<Quantiser>,
    ) -> Finding {
        let duplicate = match self.results.get(&sample.seq) {
            Some(stored) => is_same(sample, batch, stored, likeness, quantiser),
            None if !self.ledger.is_taken(sample.seq) => return Finding::New,
            None => self.ledger.vouches_for(sample, batch.boot, likeness.slack()),
        };
        if duplicate { Finding::Duplicate } else { Finding::Conflict }
    }

    /// Divides the batch's numbers into stretches with one finding each. `quantiser` is its encoder's.
    pub(super) fn compare(
        &self,
        batch: &Batch,
        usual_key: &str,
        likeness: Likeness,
        quantiser: Option<Quantiser>,
    ) -> Vec<(Range<u64>, Finding)> {
        let mut stretches: Vec<(Range<u64>, Finding)> = Vec::new();
        for sample in batch.samples(usual_key) {
            let finding = self.find(sample, batch, likeness, quantiser);
            match stretches.last_mut() {
                Some((seqs, last)) if *last == finding => seqs.end += 1,
                _ => stretches.push((sample.seq..sample.seq + 1, finding)),
            }
        }

        // Short codes often agree by chance. One that differs shows that they are all other samples.
        let any_differs = stretches.iter().any(|(_, finding)| *finding == Finding::Conflict);
        if likeness == Likeness::WholeRun && any_differs {
            let taken = stretches.iter_mut().filter(|(_, finding)| *finding == Finding::Duplicate);
            taken.for_each(|(_, finding)| *finding = Finding::Conflict);
        }
        stretches
    }

    /// The answers that were stored for the duplicates numbered `seqs`, where they are still known.
    pub(super) fn answers(&self, seqs: Range<u64>, catalog: &Catalog) -> Vec<Answers> {
        let mut all: Vec<Answers> = Vec::new();
        for stored in seqs.filter_map(|seq| self.results.get(&seq)) {
            let continues = |last: &Answers| {
                last.seqs().end == stored.id.seq
                    && last.bundle == stored.bundle
                    && last.k == stored.k
                    && last.reason == stored.reason
            };
            if !all.last().is_some_and(continues) {
                let mut answers =
                    Answers::new(stored.id.seq, stored.k, stored.bundle, Arc::default());
                if let Some(served) = catalog.get(stored.bundle) {
                    answers.labels = Arc::clone(&served.labels);
                    answers.sensors = Arc::clone(&served.sensor_names);
                }
                answers.reason.clone_from(&stored.reason);
                all.push(answers);
            }
            if let Some(answers) = all.last_mut() {
                add_stored(answers, stored);
            }
        }
        all
    }
}

/// A label whose probability the store did not keep gets 0.
fn add_stored(answers: &mut Answers, stored: &StoredResult) {
    let used =
        (0..answers.sensors.len()).filter(|&at| stored.sensors.contains(&answers.sensors[at]));
    answers.each.push(Answer { sensors: used.collect(), ..stored.answer });
    if answers.is_rejected() {
        return;
    }
    let mut kept = stored.probabilities.iter().peekable();
    let each = answers.labels.iter().map(|label| kept.next_if(|(name, _)| name == label));
    answers
        .probabilities
        .extend(each.map(|kept| kept.map_or(0.0, |(_, probability)| *probability)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_rung_of_a_code_is_the_same_code_and_a_changed_bit_is_not() {
        let quantiser = Some(Quantiser { k: 4, bits: Default::default() });
        let is_prefix = |code: &[u8], k| one_is_prefix((code, k), (&[0xb6, 0x40], 4), quantiser);
        assert!(is_prefix(&[0xb0], 1) && is_prefix(&[0xb6], 2) && is_prefix(&[0xb6, 0x40], 3));
        // At two features, these zeros are a feature and not padding.
        assert!(!is_prefix(&[0xb0], 2) && !is_prefix(&[0x90], 1) && !is_prefix(&[0xb6, 0], 4));
    }
}
