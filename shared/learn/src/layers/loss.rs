//! Cross-entropy against a distribution.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor};

use super::{slice, tensor, values};

/// Turns each row of logits into log-probabilities.
pub(crate) fn log_softmax(mut logits: Vec<f32>, classes: usize) -> Vec<f32> {
    for row in logits.chunks_mut(classes) {
        let most = row.iter().copied().fold(f32::MIN, f32::max);
        let log_sum = most + row.iter().map(|logit| exp(logit - most)).sum::<f32>().ln();
        row.iter_mut().for_each(|logit| *logit -= log_sum);
    }
    logits
}

/// Turns each row of logits into probabilities.
pub(crate) fn softmax(logits: Vec<f32>, classes: usize) -> Vec<f32> {
    log_softmax(logits, classes).into_iter().map(exp).collect()
}

/// Stops short of subnormal numbers, which slow every later product.
fn exp(log: f32) -> f32 {
    log.max(-30.0).exp()
}

struct CrossEntropy(Vec<f32>);

impl CustomOp1 for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross-entropy"
    }

    fn cpu_fwd(&self, logits: &CpuStorage, at: &Layout) -> Result<(CpuStorage, Shape)> {
        let (rows, classes) = at.shape().dims2()?;
        let logs = log_softmax(slice(logits, at)?.to_vec(), classes);
        let total: f32 = logs.iter().zip(&self.0).map(|(log, target)| log * target).sum();
        Ok((CpuStorage::F32(vec![-total / rows as f32]), ().into()))
    }

    fn bwd(&self, logits: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let (rows, classes) = logits.dims2()?;
        let scale = grad.to_scalar::<f32>()? / rows as f32;
        let mut slopes = softmax(values(logits)?, classes);
        slopes.iter_mut().zip(&self.0).for_each(|(p, target)| *p = (*p - target) * scale);
        tensor(slopes, (rows, classes)).map(Some)
    }
}

/// The mean over rows of -sum(target ln softmax(logits)). Each row of `targets` sums to 1.
pub(crate) fn cross_entropy(logits: &Tensor, targets: Vec<f32>) -> Result<Tensor> {
    logits.contiguous()?.apply_op1(CrossEntropy(targets))
}
