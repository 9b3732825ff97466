//! Samples whose numbers are taken: the same samples again, or others from a copy of the spool.

use std::{collections::HashMap, ops::Range, sync::Arc};

use sha2::{Digest, Sha256};
use sidewire_model::Quantiser;
use sidewire_service::delivery::{Answers, Batch, BootId, Sample};

use crate::{
    bundles::Catalog,
    store::{Ledger, Run, StoredResult},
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
    quantiser: Option<Quantiser>,
) -> bool {
    let same_code = if batch.origin.encodes_like(stored.origin) {
        one_is_prefix((sample.code, batch.codes.k), (&stored.code, stored.k), quantiser)
    } else {
        // A second reading of a file may meet a newer bundle.
        batch.reread
    };
    same_code && sample.key == stored.key && (batch.reread || sample.time == stored.time)
}

/// Where a sample goes when its number in `epoch` is another's. Every replica derives the same,
/// so the sample finds itself there if it is sent again.
pub(super) fn next_epoch(epoch: u64, boot: BootId) -> u64 {
    let hash = Sha256::digest([epoch.to_be_bytes(), boot.0.to_be_bytes()].as_flattened());
    hash.iter().take(6).fold(0, |epoch, &byte| epoch << 8 | u64::from(byte))
}

impl Held {
    pub(super) fn new(ledger: Ledger, results: Vec<StoredResult>) -> Self {
        Self {
            ledger,
            results: results.into_iter().map(|result| (result.id.seq, result)).collect(),
        }
    }

    fn find(&self, sample: Sample<'_>, batch: &Batch, quantiser: Option<Quantiser>) -> Finding {
        let duplicate = match self.results.get(&sample.seq) {
            Some(stored) => is_same(sample, batch, stored, quantiser),
            None if !self.ledger.is_taken(sample.seq) => return Finding::New,
            None => self.ledger.vouches_for(sample, batch.boot),
        };
        if duplicate { Finding::Duplicate } else { Finding::Conflict }
    }

    /// Divides the run's numbers into stretches with one finding each.
    pub(super) fn compare(&self, run: &Run, catalog: &Catalog) -> Vec<(Range<u64>, Finding)> {
        let quantiser = catalog.get(run.answers.bundle).map(|served| served.manifest().quantiser);
        let mut stretches: Vec<(Range<u64>, Finding)> = Vec::new();
        for sample in run.batch.samples(&run.usual_key) {
            let finding = self.find(sample, &run.batch, quantiser);
            match stretches.last_mut() {
                Some((seqs, last)) if *last == finding => seqs.end += 1,
                _ => stretches.push((sample.seq..sample.seq + 1, finding)),
            }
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
                let labels = catalog.get(stored.bundle).map(|served| Arc::clone(&served.labels));
                let mut answers = Answers::new(
                    stored.id.seq,
                    stored.k,
                    stored.bundle,
                    labels.unwrap_or_default(),
                );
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
    answers.each.push(stored.answer);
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
