//! Standardisation, learnt on training rows.

use super::Block;
use crate::{onnx::Builder, rows::Rows};

/// Standardised values stop here, so no input can drive a network to infinity.
const REACH: f32 = 12.0;
const ROWS: usize = 20_000;

/// (x - centre) / spread for each column. A missing value becomes 0, the centre.
pub(super) struct Scale {
    centres: Vec<f32>,
    gains: Vec<f32>,
}

/// The centre and 1 / spread. The outer half percent is pulled in, so that a stray 9999 does
/// not flatten the rest, unless that leaves no spread.
fn fit(mut values: Vec<f32>) -> (f32, f32) {
    values.retain(|value| value.is_finite());
    values.sort_unstable_by(f32::total_cmp);
    let n = values.len();
    let moments = |cut: usize| {
        let (least, most) = (*values.get(cut)?, values[n - 1 - cut]);
        let pulled = || values.iter().map(|value| f64::from(value.clamp(least, most)));
        let mean = pulled().sum::<f64>() / n as f64;
        let variance = pulled().map(|value| (value - mean).powi(2)).sum::<f64>() / n as f64;
        (variance > 1e-12 * mean * mean + 1e-60)
            .then(|| (mean as f32, variance.sqrt().recip() as f32))
    };
    moments(n / 200).or_else(|| moments(0)).unwrap_or((values.first().copied().unwrap_or(0.0), 0.0))
}

impl Scale {
    pub(super) fn of_columns(block: &Block<f32>, train: &Rows) -> Self {
        Self::shared(block, train, |column| column, block.width)
    }

    /// Columns of one group, such as the pixels of a channel, share a scale.
    pub(super) fn shared(
        block: &Block<f32>,
        train: &Rows,
        group: impl Fn(usize) -> usize,
        groups: usize,
    ) -> Self {
        let mut samples = vec![Vec::new(); groups];
        for &row in &train.thinned((ROWS * groups / block.width).max(500)).indices {
            let values = block.values[row * block.width..][..block.width].iter().enumerate();
            values.for_each(|(column, &value)| samples[group(column)].push(value));
        }
        let fitted: Vec<_> = samples.into_iter().map(fit).collect();
        let (centres, gains) = (0..block.width).map(|column| fitted[group(column)]).unzip();
        Self { centres, gains }
    }

    pub(super) fn apply(&self, graph: &mut Builder, block: &mut Block<f32>) {
        for row in block.values.chunks_mut(block.width) {
            for (value, (centre, gain)) in row.iter_mut().zip(self.centres.iter().zip(&self.gains))
            {
                let scaled = (*value - centre) * gain;
                *value = if scaled.is_nan() { 0.0 } else { scaled.clamp(-REACH, REACH) };
            }
        }
        let centred = graph.by("Sub", &block.wire, &self.centres);
        let scaled = graph.by("Mul", &centred, &self.gains);
        let (missing, zero) = (graph.op("IsNaN", &[&scaled]), graph.numbers(&[], &[0.0]));
        let filled = graph.op("Where", &[&missing, &zero, &scaled]);
        block.wire = graph.clip(&filled, -REACH, REACH);
    }
}
