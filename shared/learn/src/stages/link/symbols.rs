//! The loss of a code's first bits, as an exact expectation over all the symbols that they spell:
//!
//! ```text
//! sum_m p(m|x) ( sum_j weight(j) loss(y, q(. | the first j bits of m, s)) + T ln p(m|x) )
//! ```
//!
//! p is the softmax of f's scores. The temperature T falls as training goes on, so rows try many
//! symbols before they settle on one (deterministic annealing).

use candle_core::{Result, Tensor};

use super::{coding::Coding, student::Student};
use crate::{
    export::Layer,
    layers::{Pass, cross_entropies, outer_products, tensor},
    stages::teacher::Targets,
};

/// The symbols begin to differ once T is below the squared correlation of what X adds to S, which
/// is at most 1. A start much below that leaves classes together that should part.
const FIRST_TEMPERATURE: f64 = 0.8;
const LAST_TEMPERATURE: f64 = 0.02;
/// The weight of each shorter prefix, where the whole symbol is what matters most.
pub(super) const SHORTER_WEIGHT: f32 = 0.05;

/// A prefix of a symbol: its first `bits` bits spell `value`.
struct Prefix {
    bits: usize,
    value: usize,
}

/// The temperature at `progress`, from 0 to 1 over the first stage.
pub(in crate::stages) fn temperature(progress: f32) -> f64 {
    FIRST_TEMPERATURE * (LAST_TEMPERATURE / FIRST_TEMPERATURE).powf(progress.into())
}

pub(in crate::stages) fn log_softmax(logits: &Tensor) -> Result<Tensor> {
    let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?.detach())?;
    // The floor keeps the exponential from subnormal numbers, which are slow.
    let total = shifted.maximum(-30.0)?.exp()?.sum_keepdim(1)?;
    shifted.broadcast_sub(&total.log()?)
}

/// The share of the whole loss that is the symbol's.
pub(in crate::stages) fn symbol_share(coding: Coding) -> f64 {
    if coding.is_for_symbol() { 0.8 } else { 0.4 }
}

fn prefixes(coding: Coding) -> Vec<Prefix> {
    let of_length = |bits: usize| (0..1 << bits).map(move |value| Prefix { bits, value });
    (1..=coding.symbol_bits).flat_map(of_length).collect()
}

/// Every prefix of every symbol, as a head reads it.
pub(in crate::stages) fn prefix_codes(coding: Coding) -> Result<Tensor> {
    let k = coding.k;
    let prefixes = prefixes(coding);
    let mut codes = vec![0.0; prefixes.len() * 2 * k];
    for (code, &Prefix { bits, value }) in codes.chunks_mut(2 * k).zip(&prefixes) {
        code[..bits].copy_from_slice(&Layer::spell(value, bits));
        code[k..k + bits].fill(1.0);
    }
    tensor(codes, (prefixes.len(), 2 * k))
}

/// The expectation above. `losses` has each row's at each of [`prefix_codes`], and `scores` are f's.
pub(in crate::stages) fn expected_loss(
    coding: Coding,
    losses: &Tensor,
    scores: &Tensor,
    temperature: f64,
) -> Result<Tensor> {
    let length = coding.symbol_bits;
    let symbols = coding.symbols();
    let shorter = if coding.is_for_symbol() { SHORTER_WEIGHT } else { 1.0 };
    let total = 1.0 + shorter * (length - 1) as f32;
    let mut weights = Vec::new();
    for Prefix { bits, value } in prefixes(coding) {
        let weight = if bits == length { 1.0 } else { shorter } / total;
        let starts = |symbol: usize| symbol >> (length - bits) == value;
        weights.extend((0..symbols).map(|symbol| weight * f32::from(starts(symbol))));
    }
    let costs = losses.matmul(&tensor(weights, (losses.dim(1)?, symbols))?)?;

    let logs = log_softmax(scores)?;
    let shares = logs.maximum(-30.0)?.exp()?;
    (shares * (costs + logs * temperature)?)?.sum(1)?.mean_all()
}

impl Student {
    /// The loss of each row at each prefix. `without_side` weighs the answer without S.
    fn prefix_losses(
        &self,
        table: &Tensor,
        targets: &Targets,
        without_side: f64,
    ) -> Result<Tensor> {
        let lifted = self.lift.forward(&prefix_codes(self.coding)?, &mut Pass::Infer)?;

        let rows = table.dim(0)?;
        let width = lifted.dim(1)?;
        let classes = self.joint.outputs();
        let gate = (table.narrow(1, 0, width)? + 1.0)?;
        let offset = table.narrow(1, width, classes)?.broadcast_add(&self.joint.bias)?;
        // One product gives lift.g for every row, prefix and class.
        let products = gate.matmul(&outer_products(&lifted.t()?, &self.joint.weight)?)?;
        let with_side = cross_entropies(&products, &offset, targets.with_side.clone())?;

        let alone = log_softmax(&self.alone.forward(&lifted, &mut Pass::Infer)?)?;
        let alone = tensor(targets.without_side.clone(), (rows, classes))?.matmul(&alone.t()?)?;
        with_side - alone * without_side
    }

    /// `scores` are f's, for each symbol.
    pub(super) fn symbol_loss(
        &self,
        scores: &Tensor,
        table: &Tensor,
        targets: &Targets,
        without_side: f64,
        temperature: f64,
    ) -> Result<Tensor> {
        let losses = self.prefix_losses(table, targets, without_side)?;
        expected_loss(self.coding, &losses, scores, temperature)
    }
}
