//! Standardisation, learnt on training rows.

use crate::{data::Rows, export::Standardise};

/// Standardised values stop here, so no input can drive a network to infinity.
const REACH: f32 = 12.0;
/// About this many values stand behind each scale.
const VALUES: usize = 20_000;

#[derive(Clone, Copy)]
struct Fitted {
    centre: f32,
    /// 1 / spread, or 0 for a constant.
    gain: f32,
}

/// The outer half percent is pulled in, so that a stray 9999 does not flatten the rest, unless that
/// leaves no spread.
fn fit_group(mut values: Vec<f32>) -> Fitted {
    values.retain(|value| value.is_finite());
    values.sort_unstable_by(f32::total_cmp);
    let count = values.len();
    let without_outer = |cut: usize| {
        let least = *values.get(cut)?;
        let most = values[count - 1 - cut];
        let pulled = || values.iter().map(|value| f64::from(value.clamp(least, most)));
        let mean = pulled().sum::<f64>() / count as f64;
        let variance = pulled().map(|value| (value - mean).powi(2)).sum::<f64>() / count as f64;
        (variance > 1e-12 * mean * mean + 1e-60)
            .then(|| Fitted { centre: mean as f32, gain: variance.sqrt().recip() as f32 })
    };
    let constant = Fitted { centre: values.first().copied().unwrap_or(0.0), gain: 0.0 };
    without_outer(count / 200).or_else(|| without_outer(0)).unwrap_or(constant)
}

/// `values` holds rows of `width` numbers, whose runs of `run` belong to each of `groups` in turn.
/// A group shares a scale.
pub(super) fn fit(
    values: &[f32],
    width: usize,
    train: &Rows,
    groups: usize,
    run: usize,
) -> Standardise {
    let mut samples = vec![Vec::new(); groups];
    for &row in &train.thinned((VALUES * groups / width).max(500)).indices {
        for (column, &value) in values[row * width..][..width].iter().enumerate() {
            samples[column / run % groups].push(value);
        }
    }
    let fitted: Vec<Fitted> = samples.into_iter().map(fit_group).collect();
    Standardise {
        width,
        run,
        centres: fitted.iter().map(|group| group.centre).collect(),
        gains: fitted.iter().map(|group| group.gain).collect(),
        reach: REACH,
    }
}

/// Does to rows what the layer will.
pub(super) fn apply(layer: &Standardise, values: &mut [f32]) {
    let scales = layer.centres.iter().zip(&layer.gains).cycle();
    for (run, (centre, gain)) in values.chunks_mut(layer.run).zip(scales) {
        for value in run {
            let scaled = (*value - centre) * gain;
            *value = if scaled.is_nan() { 0.0 } else { scaled.clamp(-REACH, REACH) };
        }
    }
}
