//! Quantisation and bit packing.
//!
//! A feature in [-1, 1] falls in one of 2^bits equal cells. The cells' numbers are packed most
//! significant bit first, so a shorter rung is a prefix of a longer one. Only integers cross
//! the link, and the two ends need not compute equal floats.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Bits for each feature: 1 to 8, or 32 for no quantisation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Bits(u32);

impl Default for Bits {
    fn default() -> Self {
        Self(4)
    }
}

impl TryFrom<u32> for Bits {
    type Error = String;

    fn try_from(bits: u32) -> Result<Self, String> {
        match bits {
            1..=8 | 32 => Ok(Self(bits)),
            _ => Err(format!("bits must be 1 to 8, or 32 for no quantisation, not {bits}")),
        }
    }
}

impl From<Bits> for u32 {
    fn from(bits: Bits) -> u32 {
        bits.0
    }
}

impl FromStr for Bits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<u32>().map_err(|error| error.to_string())?.try_into()
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Bits {
    /// A feature is its sign.
    pub const ONE: Self = Self(1);

    /// The number of cells, or `None` without quantisation.
    pub fn cells(self) -> Option<f32> {
        (self.0 < 32).then(|| f32::from(1u16 << self.0))
    }

    /// The value that the cloud receives for `feature`.
    pub fn round(self, feature: f32) -> f32 {
        self.value(self.word(feature))
    }

    fn word(self, feature: f32) -> u32 {
        let cell = |cells: f32| ((feature + 1.0) / 2.0 * cells).clamp(0.0, cells - 1.0) as u32;
        self.cells().map_or(feature.to_bits(), cell)
    }

    fn value(self, word: u32) -> f32 {
        self.cells().map_or(f32::from_bits(word), |cells| (2.0 * word as f32 + 1.0) / cells - 1.0)
    }

    /// The payload bytes of a code of `k` features.
    pub fn bytes(self, k: usize) -> usize {
        (k * self.0 as usize).div_ceil(8)
    }

    /// The bits in a code of `k` features.
    pub fn code_bits(self, k: usize) -> usize {
        k * self.0 as usize
    }

    /// The features that fit in `bytes`.
    pub fn features_in(self, bytes: usize) -> usize {
        bytes.saturating_mul(8) / self.0 as usize
    }

    /// Appends the first `rung` features of a longer `code` to `out`.
    pub fn shorten(self, code: &[u8], rung: Rung, out: &mut Vec<u8>) {
        out.extend(code.iter().take(self.bytes(rung.0)));
        let spare = 8 * self.bytes(rung.0) - rung.0 * self.0 as usize;
        if let Some(last) = out.last_mut() {
            *last &= 0xff << spare;
        }
    }
}

/// A prefix length: how many features a code carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rung(usize);

impl Rung {
    /// No features, so that the answer is P(Y|S).
    pub const NONE: Self = Self(0);

    /// The number of features.
    pub fn k(self) -> usize {
        self.0
    }
}

/// The flags that choose a rung.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct RungOptions {
    /// Use at most this many payload bytes a sample [default: the whole code]
    #[arg(long, value_name = "N", conflicts_with = "k", env = "SIDEWIRE_BYTES")]
    pub bytes: Option<usize>,
    /// Use the first N features
    #[arg(long, value_name = "N", env = "SIDEWIRE_K")]
    pub k: Option<usize>,
}

/// The flags that choose a rung, by its bits too.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[non_exhaustive]
pub struct RungChoice {
    /// By bytes or by features.
    #[command(flatten)]
    pub options: RungOptions,
    /// Use at most this many bits a sample
    #[arg(long, value_name = "N", conflicts_with_all = ["k", "bytes"], env = "SIDEWIRE_CODE_BITS")]
    pub code_bits: Option<usize>,
}

/// A packed code whose length and values have been checked.
#[derive(Debug, Clone, Copy)]
pub struct Code<'a> {
    bytes: &'a [u8],
    rung: Rung,
    bits: Bits,
}

impl Code<'_> {
    /// Its length.
    pub fn rung(&self) -> Rung {
        self.rung
    }

    /// The features as received.
    pub fn values(&self) -> impl Iterator<Item = f32> {
        let (bits, width) = (self.bits, self.bits.0 as usize);
        (0..self.rung.0).map(move |feature| {
            let (start, end) = (feature * width, (feature + 1) * width);
            let span = &self.bytes[start / 8..end.div_ceil(8)];
            let joined = span.iter().fold(0u64, |joined, &byte| joined << 8 | u64::from(byte));
            bits.value((joined >> (end.next_multiple_of(8) - end) & ((1 << width) - 1)) as u32)
        })
    }
}

/// The shape of a bundle's whole code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantiser {
    /// Features in the whole code.
    pub k: usize,
    /// Bits for each.
    pub bits: Bits,
}

impl Quantiser {
    /// The rung of `k` features.
    pub fn rung(self, k: usize) -> Result<Rung> {
        if (1..=self.k).contains(&k) {
            Ok(Rung(k))
        } else {
            Err(Error::Code(format!("k is {k}, but this bundle serves k from 1 to {}", self.k)))
        }
    }

    /// The rung of the whole code.
    pub fn whole(self) -> Rung {
        Rung(self.k)
    }

    /// Every rung, shortest first.
    pub fn rungs(self) -> impl DoubleEndedIterator<Item = Rung> {
        (1..=self.k).map(Rung)
    }

    /// The longest rung that fits in `bytes`.
    pub fn within(self, bytes: usize) -> Result<Rung> {
        match self.bits.features_in(bytes).min(self.k) {
            0 => Err(Error::Code(format!("{bytes} bytes hold no feature of {} bits", self.bits))),
            k => Ok(Rung(k)),
        }
    }

    /// The rung that the flags ask for.
    pub fn choose(self, options: RungOptions) -> Result<Rung> {
        match (options.k, options.bytes) {
            (Some(k), _) => self.rung(k),
            (None, Some(bytes)) => self.within(bytes),
            (None, None) => Ok(self.whole()),
        }
    }

    /// As [`Self::choose`]. For a number of bits, it is the longest rung that fits.
    pub fn pick(self, choice: RungChoice) -> Result<Rung> {
        let Some(length) = choice.code_bits else { return self.choose(choice.options) };
        match (length / self.bits.0 as usize).min(self.k) {
            0 => Err(Error::Code(format!(
                "--code-bits is {length}, but this bundle's shortest rung has {} bits. Train with \
                 --code-bits for a shorter one",
                self.bits
            ))),
            k => Ok(Rung(k)),
        }
    }

    /// The payload bytes of a code at `rung`.
    pub fn bytes(self, rung: Rung) -> usize {
        self.bits.bytes(rung.0)
    }

    /// Appends the code for the first `rung` of `features` to `out`.
    pub fn pack(self, features: &[f32], rung: Rung, out: &mut Vec<u8>) {
        let (mut pending, mut count) = (0u64, 0);
        for &feature in &features[..rung.0] {
            pending = pending << self.bits.0 | u64::from(self.bits.word(feature));
            count += self.bits.0;
            while count >= 8 {
                count -= 8;
                out.push((pending >> count) as u8);
            }
        }
        if count > 0 {
            out.push((pending << (8 - count)) as u8);
        }
    }

    /// Checks that `bytes` is one code at `rung`.
    pub fn code(self, bytes: &[u8], rung: Rung) -> Result<Code<'_>> {
        let (expected, bits) = (self.bytes(rung), self.bits);
        if bytes.len() != expected || rung.0 > self.k {
            return Err(Error::Code(format!(
                "wrong code length: {} features of {bits} bits take {expected} bytes, found {}",
                rung.0,
                bytes.len()
            )));
        }
        let code = Code { bytes, rung, bits };
        if bits.cells().is_none() && !code.values().all(|value| value.abs() < 1e6) {
            return Err(Error::Code("the code holds an infinite or impossible value".into()));
        }
        Ok(code)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn cells_are_packed_most_significant_bit_first() {
        let quantiser = Quantiser { k: 3, bits: Bits(3) };
        let mut code = Vec::new();
        quantiser.pack(&[-1.0, 1.0, 0.3], Rung(3), &mut code);
        assert_eq!(code, [0b0001_1110, 0b1000_0000]);
        let values: Vec<_> = quantiser.code(&code, Rung(3)).unwrap().values().collect();
        assert_eq!(values, [-0.875, 0.875, 0.375]);
    }

    #[test]
    fn a_wrong_length_or_an_infinite_value_is_refused() {
        let error = Quantiser { k: 4, bits: Bits(4) }.code(&[1], Rung(4)).unwrap_err();
        assert!(error.to_string().contains("take 2 bytes, found 1"));
        assert!(Quantiser { k: 1, bits: Bits(32) }.code(&f32::NAN.to_be_bytes(), Rung(1)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_prefix_of_a_code_is_the_code_of_that_prefix(
            features in prop::collection::vec(-1.0f32..=1.0, 1..40),
            bits in prop::sample::select(vec![1, 2, 3, 4, 5, 6, 7, 8, 32]),
            cut in any::<prop::sample::Index>(),
        ) {
            let quantiser = Quantiser { k: features.len(), bits: Bits(bits) };
            let rung = Rung(1 + cut.index(features.len()));
            let (mut whole, mut direct, mut shortened) = (vec![], vec![], vec![]);
            quantiser.pack(&features, quantiser.whole(), &mut whole);
            quantiser.pack(&features, rung, &mut direct);
            quantiser.bits.shorten(&whole, rung, &mut shortened);
            prop_assert_eq!(&direct, &shortened);
            let half_cell = quantiser.bits.cells().map_or(0.0, |cells| 1.0 / cells + 1e-6);
            let received: Vec<f32> = quantiser.code(&direct, rung).unwrap().values().collect();
            prop_assert_eq!(received.len(), rung.k());
            for (received, sent) in received.iter().zip(&features) {
                prop_assert!((received - sent).abs() <= half_cell);
            }
        }
    }
}
