//! AdamW in one pass over each weight.

use std::sync::{Mutex, PoisonError};

use candle_core::{CpuStorage, InplaceOp3, Layout, Result, Var, backprop::GradStore, bail};
use rayon::prelude::*;

use super::slice;

const BETAS: (f32, f32) = (0.9, 0.99);

/// The running first and second moments of one tensor's gradient.
type Moments = Mutex<(Vec<f32>, Vec<f32>)>;

struct Update<'a> {
    moments: &'a Moments,
    rate: f32,
    shrink: f32,
}

impl InplaceOp3 for Update<'_> {
    fn name(&self) -> &'static str {
        "adamw"
    }

    fn cpu_fwd(
        &self,
        weights: &mut CpuStorage,
        _: &Layout,
        a: &CpuStorage,
        a_at: &Layout,
        b: &CpuStorage,
        b_at: &Layout,
    ) -> Result<()> {
        let CpuStorage::F32(weights) = weights else { bail!("weights are 32-bit") };
        let (first, second) = &mut *self.moments.lock().unwrap_or_else(PoisonError::into_inner);
        let gradients = slice(a, a_at)?.iter().zip(slice(b, b_at)?);
        let Self { rate, shrink, .. } = *self;
        for ((weight, (a, b)), (first, second)) in
            weights.iter_mut().zip(gradients).zip(first.iter_mut().zip(second))
        {
            // The tiny terms keep the moments of a dead unit from becoming subnormal, and slow.
            let gradient = 0.5 * (a + b);
            *first = BETAS.0 * *first + (1.0 - BETAS.0) * gradient + 1e-25;
            *second = BETAS.1 * *second + (1.0 - BETAS.1) * gradient * gradient + 1e-25;
            *weight = *weight * shrink - rate * *first / (second.sqrt() + 1e-8);
        }
        Ok(())
    }
}

pub(crate) struct AdamW {
    weights: Vec<(Var, Moments)>,
    decay: f32,
    steps: i32,
}

impl AdamW {
    pub(crate) fn new(weights: &[Var], decay: f32) -> Self {
        let zeros = |weights: &Var| vec![0.0; weights.elem_count()];
        let weights =
            weights.iter().map(|w| (w.clone(), Mutex::new((zeros(w), zeros(w))))).collect();
        Self { weights, decay, steps: 0 }
    }

    /// Takes one step along the mean gradient of the two halves of a batch.
    pub(crate) fn step(&mut self, halves: &[GradStore; 2], rate: f32) -> Result<()> {
        self.steps += 1;
        let unbias = (1.0 - BETAS.1.powi(self.steps)).sqrt() / (1.0 - BETAS.0.powi(self.steps));
        self.weights.par_iter().try_for_each(|(weights, moments)| {
            let (Some(a), Some(b)) = (halves[0].get(weights), halves[1].get(weights)) else {
                return Ok(());
            };
            let shrink = if weights.rank() > 1 { 1.0 - rate * self.decay } else { 1.0 };
            weights.inplace_op3(
                &a.contiguous()?,
                &b.contiguous()?,
                &Update { moments, rate: rate * unbias, shrink },
            )
        })
    }
}
