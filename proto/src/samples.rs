//! Samples in full, and their short form on the wire.

use std::ops::Range;

use crate::v1::{Batch, Open};

/// The most samples in a batch.
pub const BATCH_SAMPLES: usize = 1 << 16;
/// Sequence numbers stay exact in JSON and in Lua.
const SEQ_LIMIT: u64 = 1 << 53;

/// Samples of one bundle and rung, with consecutive sequence numbers.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Samples {
    /// The first sample's number.
    pub first_seq: u64,
    /// The bundle that made the codes.
    pub bundle: u64,
    /// The features in each code.
    pub k: u32,
    /// Codes of equal length, one after another.
    pub codes: Vec<u8>,
    /// Each sample's time.
    pub times: Vec<i64>,
    /// None, or one for each sample. An empty one is the usual key.
    pub keys: Vec<String>,
}

impl Samples {
    /// The number of samples.
    pub fn count(&self) -> usize {
        self.times.len()
    }

    /// The number after the last sample's.
    pub fn end_seq(&self) -> u64 {
        self.first_seq + self.count() as u64
    }

    /// The bytes in one code.
    pub fn code_bytes(&self) -> usize {
        self.codes.len() / self.count().max(1)
    }

    /// The code of the sample at `index`.
    pub fn code(&self, index: usize) -> &[u8] {
        &self.codes[index * self.code_bytes()..][..self.code_bytes()]
    }

    /// The key of the sample at `index`.
    pub fn key<'a>(&'a self, index: usize, usual: &'a str) -> &'a str {
        self.keys.get(index).filter(|key| !key.is_empty()).map_or(usual, String::as_str)
    }

    /// A copy of the samples at `span`.
    pub fn slice(&self, span: Range<usize>) -> Self {
        Self {
            first_seq: self.first_seq + span.start as u64,
            codes: self.codes[span.start * self.code_bytes()..span.end * self.code_bytes()]
                .to_vec(),
            keys: self.keys.get(span.clone()).unwrap_or_default().to_vec(),
            times: self.times[span].to_vec(),
            ..*self
        }
    }

    /// Adds `next` at the end if it follows on with the same bundle and rung, or else returns it.
    pub fn append(&mut self, next: Self) -> Option<Self> {
        if (self.end_seq(), self.bundle, self.k, self.code_bytes())
            != (next.first_seq, next.bundle, next.k, next.code_bytes())
        {
            return Some(next);
        }
        if !(self.keys.is_empty() && next.keys.is_empty()) {
            let total = self.count() + next.count();
            self.keys.resize(self.count(), String::new());
            self.keys.extend(next.keys);
            self.keys.resize(total, String::new());
        }
        self.codes.extend(next.codes);
        self.times.extend(next.times);
        None
    }

    /// The batch that says only what `stream` does not. `stream.time` moves to the last sample's.
    pub fn to_batch(&self, stream: &mut Open) -> Batch {
        let delta = |&time: &i64| time.wrapping_sub(std::mem::replace(&mut stream.time, time));
        Batch {
            first_seq: self.first_seq,
            codes: self.codes.clone(),
            time_deltas: self.times.iter().map(delta).collect(),
            keys: if self.keys.iter().all(String::is_empty) {
                Vec::new()
            } else {
                self.keys.clone()
            },
            k: if self.k == stream.k { 0 } else { self.k },
            bundle: if self.bundle == stream.bundle { 0 } else { self.bundle },
            ..Batch::default()
        }
    }

    /// The reverse of [`Self::to_batch`], or what is wrong with the batch.
    pub fn from_batch(batch: Batch, stream: &mut Open) -> Result<Self, String> {
        let Batch { first_seq, codes, time_deltas: mut times, keys, k, bundle, .. } = batch;
        let count = times.len();
        if !(1..=BATCH_SAMPLES).contains(&count) {
            return Err(format!("a batch has {count} samples; the limit is 1 to {BATCH_SAMPLES}"));
        }
        if codes.is_empty() || codes.len() % count != 0 {
            return Err(format!(
                "wrong code length: {} bytes are not {count} equal codes",
                codes.len()
            ));
        }
        if !keys.is_empty() && keys.len() != count {
            return Err(format!("a batch has {count} samples and {} keys", keys.len()));
        }
        if first_seq > SEQ_LIMIT - count as u64 {
            return Err("sequence numbers must be below 2^53".to_owned());
        }
        for time in &mut times {
            stream.time = stream.time.wrapping_add(*time);
            *time = stream.time;
        }
        let (k, bundle) =
            (if k == 0 { stream.k } else { k }, if bundle == 0 { stream.bundle } else { bundle });
        Ok(Self { first_seq, bundle, k, codes, times, keys })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn samples_survive_being_split_sent_and_joined(
            rows in prop::collection::vec((any::<[u8; 2]>(), any::<i64>(), "[ab]?"), 2..20),
            cut in any::<prop::sample::Index>(),
            k in 3..5u32,
        ) {
            let whole = Samples {
                first_seq: 7,
                bundle: 9,
                k,
                codes: rows.iter().flat_map(|row| row.0).collect(),
                times: rows.iter().map(|row| row.1).collect(),
                keys: rows.iter().map(|row| row.2.clone()).collect(),
            };
            let cut = 1 + cut.index(rows.len() - 1);
            let mut sender = Open { bundle: 9, k: 4, time: 1000, ..Open::default() };
            let mut receiver = sender.clone();
            let [mut joined, rest] = [0..cut, cut..rows.len()].map(|span| {
                Samples::from_batch(whole.slice(span).to_batch(&mut sender), &mut receiver).unwrap()
            });
            prop_assert_eq!(joined.append(rest), None);
            prop_assert!((0..rows.len()).all(|at| joined.key(at, "usual") == whole.key(at, "usual")));
            prop_assert_eq!(Samples { keys: whole.keys.clone(), ..joined }, whole);
        }
    }
}
