//! Cross-entropy against a distribution.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, Tensor};

use super::{add_to, slice, tensor, values};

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

/// Holds the targets.
struct CrossEntropies(Vec<f32>);

/// The logits of every answer: its own terms, plus its row's offsets.
fn with_offsets(terms: &[f32], offsets: &[f32], classes: usize) -> Vec<f32> {
    let mut logits = terms.to_vec();
    let row_width = terms.len() / (offsets.len() / classes);
    for (row, offsets) in logits.chunks_mut(row_width).zip(offsets.chunks(classes)) {
        row.chunks_mut(classes).for_each(|answer| add_to(answer, offsets));
    }
    logits
}

impl CustomOp2 for CrossEntropies {
    fn name(&self) -> &'static str {
        "cross-entropies"
    }

    fn cpu_fwd(
        &self,
        terms: &CpuStorage,
        terms_at: &Layout,
        offsets: &CpuStorage,
        offsets_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, classes) = offsets_at.shape().dims2()?;
        let logits = with_offsets(slice(terms, terms_at)?, slice(offsets, offsets_at)?, classes);
        let answers = logits.len() / (rows * classes);
        let logs = log_softmax(logits, classes);
        let loss = |(answer, logs): (usize, &[f32])| {
            let targets = &self.0[answer / answers * classes..];
            -logs.iter().zip(targets).map(|(log, target)| log * target).sum::<f32>()
        };
        let losses = logs.chunks(classes).enumerate().map(loss).collect();
        Ok((CpuStorage::F32(losses), (rows, answers).into()))
    }

    fn bwd(
        &self,
        terms: &Tensor,
        offsets: &Tensor,
        _: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (rows, classes) = offsets.dims2()?;
        let answers = grad.dim(1)?;
        let logits = with_offsets(&values(terms)?, &values(offsets)?, classes);
        let mut slopes = softmax(logits, classes);
        let mut row_slopes = vec![0.0; rows * classes];
        for (answer, (slopes, grad)) in slopes.chunks_mut(classes).zip(values(grad)?).enumerate() {
            let row = answer / answers * classes..;
            // A slope that is nearly 0 could become subnormal, and slow every later product.
            let grad = if grad.abs() < 1e-12 { 0.0 } else { grad };
            slopes
                .iter_mut()
                .zip(&self.0[row.clone()])
                .for_each(|(p, target)| *p = (*p - target) * grad);
            add_to(&mut row_slopes[row], slopes);
        }
        Ok((Some(tensor(slopes, terms.shape())?), Some(tensor(row_slopes, offsets.shape())?)))
    }
}

/// The cross-entropy of each of several answers for each row, as rows x answers. `terms` holds a
/// row's answers side by side, and `offsets` is added to each of them.
pub(crate) fn cross_entropies(
    terms: &Tensor,
    offsets: &Tensor,
    targets: Vec<f32>,
) -> Result<Tensor> {
    terms.contiguous()?.apply_op2(&offsets.contiguous()?, CrossEntropies(targets))
}
