//! The nested H-score in the conditional metric P(x,s) w(y|s), with w(y|s) = 1 / classes.
//!
//! With r = sum_{i <= k} f_i(x) g_i(s, y), and g centred over y:
//!
//! ```text
//! H(k) = E[r] - E[sum_y P(y|s) r] - 1/2 E[sum_y w(y|s) r^2]      score(y) = P(y|s) + w(y|s) r
//! ```
//!
//! In terms of the correction u = w r and the residual e(y) = [y is the label] - P(y|s):
//!
//! ```text
//! H(k) = classes E[e.u - 1/2 u.u] = classes / 2 (the Brier score of P(y|s) - that of score(y))
//! ```
//!
//! So at full rank the maximum is the true posterior, however strong the dependence.

use candle_core::{CpuStorage, CustomOp2, Layout, Result, Shape, Tensor};

use super::{slice, tensor, with_slices};

struct Score {
    /// e, as rows x classes.
    residuals: Vec<f32>,
    /// The weight of each prefix in the sum.
    prefixes: Vec<f32>,
}

impl Score {
    fn classes(&self, rows: usize) -> usize {
        self.residuals.len() / rows
    }

    /// Each row's f, table and residuals.
    fn rows<'a>(&'a self, f: &'a [f32], table: &'a [f32]) -> impl Iterator<Item = [&'a [f32]; 3]> {
        let k = self.prefixes.len();
        let classes = self.classes(f.len() / k);
        let rows = f.chunks(k).zip(table.chunks(classes * k)).zip(self.residuals.chunks(classes));
        rows.map(|((f, table), residuals)| [f, table, residuals])
    }
}

/// Takes from each of the k columns of one row's table its mean over the classes.
fn centre(table: &mut [f32], k: usize) {
    let classes = (table.len() / k) as f32;
    let sums = super::column_sums(table, k);
    for class in table.chunks_mut(k) {
        class.iter_mut().zip(&sums).for_each(|(value, sum)| *value -= sum / classes);
    }
}

impl CustomOp2 for Score {
    fn name(&self) -> &'static str {
        "conditional H-score"
    }

    fn cpu_fwd(
        &self,
        f: &CpuStorage,
        f_at: &Layout,
        table: &CpuStorage,
        table_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, k) = f_at.shape().dims2()?;
        let mut total = 0.0;
        for [f, table, residuals] in self.rows(slice(f, f_at)?, slice(table, table_at)?) {
            let mut table = table.to_vec();
            centre(&mut table, k);
            for (g, residual) in table.chunks(k).zip(residuals) {
                let mut correction = 0.0;
                let mut score = 0.0;
                for ((f, g), weight) in f.iter().zip(g).zip(&self.prefixes) {
                    correction += f * g;
                    score += weight * correction * (residual - 0.5 * correction);
                }
                total += f64::from(score);
            }
        }
        let mean = total as f32 * self.classes(rows) as f32 / rows as f32;
        Ok((CpuStorage::F32(vec![mean]), ().into()))
    }

    fn bwd(
        &self,
        f: &Tensor,
        table: &Tensor,
        _: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (rows, k) = f.dims2()?;
        let scale = grad.to_scalar::<f32>()? * self.classes(rows) as f32 / rows as f32;
        let mut f_slopes = vec![0.0; f.elem_count()];
        let mut table_slopes = Vec::with_capacity(table.elem_count());
        with_slices([f, table], |[f, table]| {
            let mut errors = vec![0.0; k];
            for ([f, table, residuals], f_slopes) in self.rows(f, table).zip(f_slopes.chunks_mut(k))
            {
                let mut table = table.to_vec();
                centre(&mut table, k);
                for (g, residual) in table.chunks_mut(k).zip(residuals) {
                    let mut correction = 0.0;
                    for i in 0..k {
                        correction += f[i] * g[i];
                        errors[i] = scale * self.prefixes[i] * (residual - correction);
                    }
                    // Feature i is in every prefix from i on. Its slope takes the place of g.
                    let mut slope = 0.0;
                    for i in (0..k).rev() {
                        slope += errors[i];
                        f_slopes[i] += slope * g[i];
                        g[i] = slope * f[i];
                    }
                }
                centre(&mut table, k);
                table_slopes.extend(table);
            }
        })?;
        Ok((Some(tensor(f_slopes, f.shape())?), Some(tensor(table_slopes, table.shape())?)))
    }
}

/// The sum of H(k) over the prefixes, each times its weight in `prefixes`.
///
/// A row of `table` holds the k numbers w(y|s) g(s, y) for each y, and is centred here.
pub(crate) fn conditional_score(
    f: &Tensor,
    table: &Tensor,
    residuals: Vec<f32>,
    prefixes: Vec<f32>,
) -> Result<Tensor> {
    f.contiguous()?.apply_op2(&table.contiguous()?, Score { residuals, prefixes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_score_is_half_the_fall_in_the_brier_score_times_the_classes() {
        // P(y|s) is even, the first label is right, and two features add 0.25 and then 0.125 to it.
        let f = tensor(vec![0.5, 0.25], (1, 2)).unwrap();
        let table = tensor(vec![1.5, 0.5, 0.5, -0.5], (1, 4)).unwrap();
        let brier = |p: f32| 2.0 * (1.0 - p) * (1.0 - p);
        for (prefixes, reached) in [([1.0, 0.0], 0.75), ([0.0, 1.0], 0.875)] {
            let score = conditional_score(&f, &table, vec![0.5, -0.5], prefixes.into()).unwrap();
            assert_eq!(score.to_scalar::<f32>().unwrap(), brier(0.5) - brier(reached));
        }
    }
}
