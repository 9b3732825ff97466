//! The link's quantiser, as a layer that passes gradients unchanged.

use candle_core::{Result, Tensor};
use rand::RngExt;
use sidewire_model::Bits;

use super::{Rng, tensor, values};

/// The features as the cloud receives them. With `noise`, a uniform error of the same size stands
/// in for the rounding, which is easier to train through.
pub(crate) fn quantise(features: &Tensor, bits: Bits, noise: Option<&mut Rng>) -> Result<Tensor> {
    let Some(cells) = bits.cells() else { return Ok(features.clone()) };
    let mut errors = values(features)?;
    match noise {
        Some(rng) => errors.fill_with(|| rng.random_range(-1.0..1.0) / cells),
        None => errors.iter_mut().for_each(|feature| *feature = bits.round(*feature) - *feature),
    }
    features + tensor(errors, features.shape())?
}

/// A loss for features that are far into tanh's flat ends. There two classes can share a code for
/// good, since no gradient reaches either.
pub(crate) fn saturation(before_tanh: &Tensor) -> Result<Tensor> {
    // tanh is 0.95 here, well inside the outermost of 16 cells.
    const FREE: f64 = 1.8;
    const WEIGHT: f64 = 0.02;
    let excess = (before_tanh.abs()? - FREE)?.relu()?;
    excess.sqr()?.sum_all()? * (WEIGHT / before_tanh.dim(0)? as f64)
}
