//! The shape of a code, and which of its rungs matter.

use candle_core::Tensor;
use rand::RngExt;
use sidewire_model::Bits;

use crate::{
    export::{Layer, Network},
    layers::{Rng, tensor},
};

/// A symbol has the bits of the rung that matters most if that is no longer than this. Each more
/// bit doubles the cost of training it.
const LONGEST_SYMBOL: usize = 5;
const USUAL_SYMBOL: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Coding {
    pub(crate) k: usize,
    pub(crate) bits: Bits,
    /// The rung that matters most, from 1 to k. Without one, those of one and two bytes do.
    focus: Option<usize>,
    /// The first so many features, of one bit each, spell one symbol. It is at most k.
    ///
    /// A bit that is rounded from a number cannot jump, so classes that meet in a short code stay
    /// together. f instead gives a score for every symbol, and the best is sent.
    pub(in crate::stages) symbol_bits: usize,
}

impl Coding {
    /// Every feature is a rounded number.
    pub(crate) fn plain(k: usize, bits: Bits) -> Self {
        Self { k, bits, focus: None, symbol_bits: 0 }
    }

    /// For an f that is trained through the link. `code_bits` is the length that matters most.
    pub(crate) fn new(k: usize, bits: Bits, code_bits: Option<usize>) -> Self {
        let focus = code_bits.map(|length| (length / u32::from(bits) as usize).clamp(1, k));
        let symbol_bits = match u32::from(bits) {
            1 => focus.filter(|&rung| rung <= LONGEST_SYMBOL).unwrap_or(USUAL_SYMBOL.min(k)),
            _ => 0,
        };
        Self { k, bits, focus, symbol_bits }
    }

    /// The one of `codings` that needs the largest f. There is at least one.
    pub(crate) fn largest(codings: &[Self]) -> Self {
        codings.iter().copied().max_by_key(|coding| coding.symbols()).unwrap_or(codings[0])
    }

    /// The scores that f gives for the symbol, before its other features.
    pub(in crate::stages) fn symbols(self) -> usize {
        if self.symbol_bits == 0 { 0 } else { 1 << self.symbol_bits }
    }

    /// The features that follow the symbol.
    pub(in crate::stages) fn rounded(self) -> usize {
        self.k - self.symbol_bits
    }

    pub(crate) fn outputs(self) -> usize {
        self.symbols() + self.rounded()
    }

    /// Whether the symbol is the rung that matters most.
    pub(in crate::stages) fn is_for_symbol(self) -> bool {
        self.focus == Some(self.symbol_bits)
    }

    fn byte_rungs(self) -> [usize; 2] {
        let bits = if self.bits.cells().is_some() { self.bits } else { Bits::default() };
        [1, 2].map(|bytes| bits.features_in(bytes).clamp(1, self.k))
    }

    /// The rungs that held-out rows judge.
    pub(in crate::stages) fn judged_rungs(self) -> Vec<usize> {
        self.focus.map_or(self.byte_rungs().into(), |rung| vec![rung])
    }

    /// A rung to train one row on. Those within the symbol have a loss of their own.
    pub(in crate::stages) fn draw_rung(self, rng: &mut Rng) -> usize {
        let [one_byte, two_bytes] = self.byte_rungs();
        let focus = self.focus.filter(|&rung| rung > self.symbol_bits);
        match (rng.random_range(0..20), focus) {
            (0..13, Some(rung)) => rung,
            (0..9, None) => one_byte,
            (9..14, _) => two_bytes,
            _ => rng.random_range((self.symbol_bits + 1).min(self.k)..=self.k),
        }
    }

    /// As [`Self::draw_rung`], but also those within the symbol, where another sensor's loss needs them.
    pub(in crate::stages) fn draw_any_rung(self, rng: &mut Rng) -> usize {
        match rng.random_range(0..20) {
            0..12 if self.is_for_symbol() => self.symbol_bits,
            17.. if self.symbol_bits > 0 => rng.random_range(1..=self.symbol_bits),
            _ => self.draw_rung(rng),
        }
    }

    /// The k features for f's `outputs`, before the quantiser.
    pub(in crate::stages) fn features(self, outputs: &Tensor) -> candle_core::Result<Tensor> {
        if self.symbol_bits == 0 {
            return outputs.tanh();
        }
        let best = outputs.narrow(1, 0, self.symbols())?.argmax(1)?.to_vec1::<u32>()?;
        let spelt = best.iter().flat_map(|&symbol| Layer::spell(symbol as usize, self.symbol_bits));
        let spelt = tensor(spelt.collect(), (best.len(), self.symbol_bits))?;
        if self.rounded() == 0 {
            return Ok(spelt);
        }
        Tensor::cat(&[spelt, outputs.narrow(1, self.symbols(), self.rounded())?.tanh()?], 1)
    }

    /// Does what [`Self::features`] does.
    pub(crate) fn export(self) -> Network {
        if self.symbol_bits == 0 {
            return Layer::Tanh.into();
        }
        let symbol = Layer::Symbol { bits: self.symbol_bits };
        let mut parts = vec![Network::columns(0..self.symbols()).then(symbol)];
        if self.rounded() > 0 {
            parts.push(Network::columns(self.symbols()..self.outputs()).then(Layer::Tanh));
        }
        Layer::Branches(parts).into()
    }
}
