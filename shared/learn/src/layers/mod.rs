//! The layers that Sidewire trains.
//!
//! Each is a fused candle operation with its own backward pass. That is faster than candle's
//! stock layers, and avoids those whose gradients are silently wrong on the CPU (`conv1d`,
//! `max_pool2d`, `softmax_last_dim`, `LayerNorm`, `round`). `gradients.rs` checks every one
//! against finite differences.

use candle_core::{CpuStorage, Device, Layout, Result, Shape, Storage, Tensor, Var, bail};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::export::{Entries, Weights};

mod bag;
mod conditional;
mod conv;
mod dense;
#[cfg(test)]
pub(crate) mod gradients;
mod loss;
mod matmul;
mod optimiser;
mod outer;
mod quantiser;
mod sound;

pub(crate) use bag::Bag;
pub(crate) use conditional::conditional_score;
pub(crate) use conv::ConvNet;
pub(crate) use dense::{Dense, Mlp};
pub(crate) use loss::{cross_entropies, cross_entropy, log_softmax, softmax};
pub(crate) use optimiser::AdamW;
pub(crate) use outer::outer_products;
pub(crate) use quantiser::{quantise, saturation};
pub(crate) use sound::SoundNet;

/// All randomness comes from this seeded generator: candle's own cannot be seeded on the CPU.
pub(crate) type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Whether a forward pass trains, and with how much dropout.
pub(crate) enum Pass<'a> {
    Train { rng: &'a mut Rng, dropout: f32 },
    Infer,
}

pub(crate) fn tensor(values: Vec<f32>, shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_vec(values, shape, &Device::Cpu)
}

pub(crate) fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

/// The numbers of a matrix, for export.
pub(crate) fn frozen(matrix: &Tensor) -> Result<Weights> {
    let (rows, columns) = matrix.dims2()?;
    Ok(Weights { rows, columns, entries: Entries::Floats(values(matrix)?) })
}

/// Weights drawn from a normal distribution.
pub(crate) fn random(rng: &mut Rng, shape: (usize, usize), deviation: f32) -> Result<Var> {
    let draws = (0..shape.0 * shape.1).map(|_| deviation * rng.sample::<f32, _>(StandardNormal));
    Var::from_vec(draws.collect(), shape, &Device::Cpu)
}

/// A copy that trains apart from the original.
fn duplicate(weights: &Var) -> Result<Var> {
    Var::from_vec(values(weights)?, weights.shape(), &Device::Cpu)
}

fn slice<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    let Some((start, end)) = layout.contiguous_offsets() else {
        bail!("a layer needs contiguous input")
    };
    Ok(&storage.as_slice()?[start..end])
}

/// Lends the numbers of contiguous tensors to `read`, without copying them.
fn with_slices<const N: usize, T>(
    tensors: [&Tensor; N],
    read: impl FnOnce([&[f32]; N]) -> T,
) -> Result<T> {
    let guards = tensors.map(Tensor::storage_and_layout);
    let mut slices = [&[][..]; N];
    for (out, (storage, layout)) in slices.iter_mut().zip(&guards) {
        let Storage::Cpu(storage) = &**storage else { bail!("layers run on the CPU") };
        *out = slice(storage, layout)?;
    }
    Ok(read(slices))
}

/// `value` or 0. A mask vectorises, where a branch on a ReLU is mispredicted half the time.
fn kept(value: f32, keep: bool) -> f32 {
    f32::from_bits(value.to_bits() & u32::from(keep).wrapping_neg())
}

fn add_to(sum: &mut [f32], term: &[f32]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}

fn column_sums(rows: &[f32], width: usize) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    rows.chunks(width).for_each(|row| add_to(&mut sums, row));
    sums
}
