//! Samples, as they are spooled, sent and stored.

use std::ops::Range;

use sidewire_data::limits;
use sidewire_model::{Bits, Rung, Suspect};

use super::ids::{BootId, Origin};

/// The most samples in a batch.
pub const BATCH_SAMPLES: usize = 1 << 16;
/// The longest code that any bundle makes.
pub const CODE_BYTES: usize = limits::K * size_of::<f32>();
/// The most in one sample's raw X.
pub const RAW_BYTES: usize = 1 << 20;
/// Epochs and sequence numbers are below this, so that they stay exact in JSON and in Lua.
pub const SEQ_LIMIT: u64 = 1 << 53;

/// Codes of one rung, one after another. Each has `k` times its encoder's bits for a feature, and
/// is padded to whole bytes with zeros.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Codes {
    /// The features in each.
    pub k: u32,
    pub bytes: Vec<u8>,
}

/// Samples with consecutive numbers, from one bundle and one boot.
///
/// `times` has an entry for each sample, and `codes` the same number of bytes for each. `keys`,
/// `suspects` and `raws` have an entry for each, or none at all.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    pub first_seq: u64,
    pub origin: Origin,
    pub boot: BootId,
    /// They were read from their file a second time, after damage to the spool, so a time that
    /// came from the clock differs from the first reading's.
    pub reread: bool,
    pub codes: Codes,
    pub times: Vec<i64>,
    /// An empty key stands for the sender's usual one.
    pub keys: Vec<String>,
    pub suspects: Vec<Option<Suspect>>,
    /// X as a JSON object, for the few samples that bring it. It is empty for the others.
    pub raws: Vec<String>,
}

/// One sample of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    pub seq: u64,
    pub time: i64,
    pub key: &'a str,
    pub code: &'a [u8],
    pub suspect: Option<Suspect>,
}

/// Joins two lists that are each empty or have an entry for every sample.
fn join_optional<T: Clone + Default>(list: &mut Vec<T>, count: usize, next: Vec<T>, total: usize) {
    if !(list.is_empty() && next.is_empty()) {
        list.resize(count, T::default());
        list.extend(next);
        list.resize(total, T::default());
    }
}

impl Batch {
    /// Samples from number 0, with the usual key and no marks.
    pub fn new(origin: Origin, codes: Codes, times: Vec<i64>) -> Self {
        Self {
            first_seq: 0,
            origin,
            boot: BootId::UNKNOWN,
            reread: false,
            codes,
            times,
            keys: Vec::new(),
            suspects: Vec::new(),
            raws: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.times.len()
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + self.count() as u64
    }

    /// The bytes in one code.
    pub fn code_bytes(&self) -> usize {
        self.codes.bytes.len() / self.count().max(1)
    }

    /// The bytes in all the keys.
    pub fn key_bytes(&self) -> usize {
        self.keys.iter().map(String::len).sum()
    }

    /// The bytes in all the raw X.
    pub fn raw_bytes(&self) -> usize {
        self.raws.iter().map(String::len).sum()
    }

    /// The raw X that there is, by its sample's place in the batch.
    pub fn raws_by_place<T: FromIterator<(u32, String)>>(&self) -> T {
        (0..)
            .zip(&self.raws)
            .filter(|(_, raw)| !raw.is_empty())
            .map(|(at, raw)| (at, raw.clone()))
            .collect()
    }

    /// The reverse of [`Self::raws_by_place`].
    pub fn set_raws(
        &mut self,
        by_place: impl IntoIterator<Item = (u32, String)>,
    ) -> Result<(), String> {
        for (place, raw) in by_place {
            self.raws.resize(self.count(), String::new());
            *self
                .raws
                .get_mut(place as usize)
                .ok_or("a batch has raw X for a sample that it lacks")? = raw;
        }
        Ok(())
    }

    pub fn code(&self, index: usize) -> &[u8] {
        &self.codes.bytes[index * self.code_bytes()..][..self.code_bytes()]
    }

    pub fn sample<'a>(&'a self, index: usize, usual_key: &'a str) -> Sample<'a> {
        let own_key = self.keys.get(index).filter(|key| !key.is_empty());
        Sample {
            seq: self.first_seq + index as u64,
            time: self.times[index],
            key: own_key.map_or(usual_key, String::as_str),
            code: self.code(index),
            suspect: self.suspects.get(index).copied().flatten(),
        }
    }

    pub fn samples<'a>(&'a self, usual_key: &'a str) -> impl Iterator<Item = Sample<'a>> {
        (0..self.count()).map(move |index| self.sample(index, usual_key))
    }

    /// Says what is wrong with the lengths of a batch that came from outside.
    pub fn check_shape(&self) -> Result<(), String> {
        let count = self.count();
        if !(1..=BATCH_SAMPLES).contains(&count) {
            return Err(format!("a batch has {count} samples; the limit is 1 to {BATCH_SAMPLES}"));
        }
        let bytes = self.codes.bytes.len();
        if bytes == 0 || !bytes.is_multiple_of(count) {
            return Err(format!("wrong code length: {bytes} bytes are not {count} equal codes"));
        }
        for (what, length) in [("keys", self.keys.len()), ("suspect marks", self.suspects.len())] {
            if length != 0 && length != count {
                return Err(format!("a batch has {count} samples and {length} {what}"));
            }
        }
        if self.first_seq > SEQ_LIMIT - count as u64 {
            return Err("sequence numbers must be below 2^53".to_owned());
        }
        Ok(())
    }

    /// A copy of the samples numbered `seqs`, which must all be here.
    pub fn slice(&self, seqs: Range<u64>) -> Self {
        let start = (seqs.start - self.first_seq) as usize;
        let end = (seqs.end - self.first_seq) as usize;
        let bytes = &self.codes.bytes[start * self.code_bytes()..end * self.code_bytes()];
        Self {
            first_seq: seqs.start,
            codes: Codes { k: self.codes.k, bytes: bytes.to_vec() },
            times: self.times[start..end].to_vec(),
            keys: self.keys.get(start..end).unwrap_or_default().to_vec(),
            suspects: self.suspects.get(start..end).unwrap_or_default().to_vec(),
            raws: self.raws.get(start..end).unwrap_or_default().to_vec(),
            ..*self
        }
    }

    /// Adds `next` at the end if the two make one batch, or else returns it.
    pub fn append(&mut self, next: Self) -> Option<Self> {
        let follows = next.first_seq == self.seqs().end
            && next.origin == self.origin
            && next.boot == self.boot
            && next.reread == self.reread
            && next.codes.k == self.codes.k
            && next.code_bytes() == self.code_bytes();
        if !follows {
            return Some(next);
        }
        let count = self.count();
        let total = count + next.count();
        join_optional(&mut self.keys, count, next.keys, total);
        join_optional(&mut self.suspects, count, next.suspects, total);
        join_optional(&mut self.raws, count, next.raws, total);
        self.codes.bytes.extend(next.codes.bytes);
        self.times.extend(next.times);
        None
    }

    /// Cuts each code to its first `rung` features, which have `bits` each.
    pub fn shorten(&mut self, bits: Bits, rung: Rung) {
        let mut bytes = Vec::new();
        (0..self.count()).for_each(|index| bits.shorten(self.code(index), rung, &mut bytes));
        self.codes = Codes { k: rung.k() as u32, bytes };
    }

    /// Each time less the one before it, where `previous` is before the first. It moves to the last.
    pub fn time_deltas(&self, previous: &mut i64) -> Vec<i64> {
        self.times
            .iter()
            .map(|&time| time.wrapping_sub(std::mem::replace(previous, time)))
            .collect()
    }

    /// The reverse of [`Self::time_deltas`].
    pub fn times_from_deltas(mut deltas: Vec<i64>, previous: &mut i64) -> Vec<i64> {
        for delta in &mut deltas {
            *previous = previous.wrapping_add(*delta);
            *delta = *previous;
        }
        deltas
    }

    /// The keys, or none if every sample has the usual one.
    pub fn unusual_keys(&self) -> Vec<String> {
        if self.keys.iter().all(String::is_empty) { Vec::new() } else { self.keys.clone() }
    }
}
