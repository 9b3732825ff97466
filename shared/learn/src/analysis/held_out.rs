//! Correlations on rows that the functions never saw, and their permutation test.

use rand::{RngExt, seq::SliceRandom};
use rand_distr::Binomial;

use crate::{layers::Rng, linear::correlations};

const PERMUTATIONS: usize = 999;
/// Past this many samples, the test takes a random part.
const SAMPLES: f64 = 5000.0;
/// The level of the test.
pub(super) const LEVEL: f64 = 0.05;

/// The values of f and g on held-out rows.
#[derive(Default)]
pub(super) struct HeldOut {
    pub(super) f: Vec<f32>,
    pub(super) g: Vec<f32>,
    pub(super) weights: Vec<f64>,
    /// Rows are permuted only among those with the same S.
    pub(super) strata: Vec<u32>,
}

impl HeldOut {
    pub(super) fn correlations(&self) -> Vec<f64> {
        if self.weights.is_empty() {
            Vec::new()
        } else {
            correlations(&self.f, &self.g, &self.weights)
        }
    }

    /// Each row as many times as its count, thinned without replacement.
    fn samples(&self, rng: &mut Rng) -> Vec<usize> {
        let counted = self.weights.iter().all(|weight| weight.fract() == 0.0);
        let counts: Vec<f64> =
            self.weights.iter().map(|&weight| if counted { weight } else { 1.0 }).collect();
        let share = (SAMPLES / counts.iter().sum::<f64>()).min(1.0);
        let mut kept = |count: f64| {
            Binomial::new(count as u64, share).map_or(0, |binomial| rng.sample(binomial) as usize)
        };
        counts
            .iter()
            .enumerate()
            .flat_map(|(row, &count)| std::iter::repeat_n(row, kept(count)))
            .collect()
    }

    /// One-sided, for each mode. A mode is significant only if those before it are, so the chance
    /// of calling any mode of pure noise significant is at most the level.
    pub(super) fn p_values(&self, rng: &mut Rng) -> Vec<f64> {
        let dims = self.f.len() / self.weights.len().max(1);
        let mut rows = self.samples(rng);
        rows.sort_by_key(|&row| self.strata[row]);
        let products = |partners: &[usize]| {
            let mut sums = vec![0.0; dims];
            for (row, partner) in rows.iter().zip(partners) {
                let terms = self.f[row * dims..].iter().zip(&self.g[partner * dims..]);
                sums.iter_mut().zip(terms).for_each(|(sum, (f, g))| *sum += f64::from(f * g));
            }
            sums
        };
        let observed = products(&rows);
        let mut partners = rows.clone();
        let mut as_large = vec![1.0; dims];
        for _ in 0..PERMUTATIONS {
            partners
                .chunk_by_mut(|&a, &b| self.strata[a] == self.strata[b])
                .for_each(|stratum| stratum.shuffle(rng));
            let ties_too = products(&partners)
                .into_iter()
                .zip(&observed)
                .map(|(sum, observed)| f64::from(sum >= observed - 1e-6));
            as_large.iter_mut().zip(ties_too).for_each(|(count, more)| *count += more);
        }
        let rising = as_large.into_iter().scan(0.0, |most: &mut f64, count| {
            *most = most.max(count / (PERMUTATIONS + 1) as f64);
            Some(*most)
        });
        rising.collect()
    }
}

/// Strata of a few rows that are near each other, where no two have the same S: halves again and
/// again along the coordinate of `points` that varies most.
pub(super) fn neighbourhoods(points: &[f32], count: usize) -> Vec<u32> {
    fn split(
        rows: &mut [usize],
        coordinate: &dyn Fn(usize, usize) -> f32,
        width: usize,
        strata: &mut [u32],
    ) {
        if rows.len() < 8 {
            return rows.iter().for_each(|&row| strata[row] = rows[0] as u32);
        }
        let spread = |axis: usize| {
            let mean =
                rows.iter().map(|&row| coordinate(row, axis)).sum::<f32>() / rows.len() as f32;
            rows.iter().map(|&row| (coordinate(row, axis) - mean).powi(2)).sum::<f32>()
        };
        let axis = (0..width)
            .map(|axis| (spread(axis), axis))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(0, |(_, axis)| axis);
        rows.sort_by(|&a, &b| coordinate(a, axis).total_cmp(&coordinate(b, axis)));
        let (low, high) = rows.split_at_mut(rows.len() / 2);
        [low, high].into_iter().for_each(|half| split(half, coordinate, width, strata));
    }
    let width = points.len() / count;
    let mut strata = vec![0; count];
    split(
        &mut (0..count).collect::<Vec<_>>(),
        &|row, axis| points[row * width + axis],
        width,
        &mut strata,
    );
    strata
}
