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
