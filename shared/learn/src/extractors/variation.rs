//! Noise in the directions in which rows of one class differ.
//!
//! A new person or machine moves many features together, as the known ones do. Noise of that
//! shape teaches a network to look past it, which independent noise on each feature cannot.

use rand::RngExt;

use crate::{data::Rows, layers::Rng};

const ROWS: usize = 8192;
/// Deviations added to each row.
const TERMS: usize = 2;

/// Training rows, each less the mean of its class.
#[derive(Clone, Default)]
pub(crate) struct Variation(Vec<Vec<f32>>);

impl Variation {
    /// `values` holds rows of `width` numbers.
    pub(super) fn new(values: &[f32], width: usize, train: &Rows, labels: &[u32]) -> Self {
        let mut rows = train.thinned(ROWS).indices;
        rows.sort_by_key(|&row| labels[row]);
        let mut deviations = Vec::new();
        for class in rows.chunk_by(|&a, &b| labels[a] == labels[b]) {
            let class: Vec<&[f32]> =
                class.iter().map(|&row| &values[row * width..][..width]).collect();
            let mean: Vec<f32> = (0..width)
                .map(|at| class.iter().map(|row| row[at]).sum::<f32>() / class.len() as f32)
                .collect();
            let centred = |row: &&[f32]| row.iter().zip(&mean).map(|(a, b)| a - b).collect();
            deviations.extend(class.iter().map(centred));
        }
        Self(deviations)
    }

    /// Adds noise whose covariance is `size` squared times the covariance within classes.
    pub(super) fn add(&self, rows: &mut [f32], size: f32, rng: &mut Rng) {
        if size == 0.0 || rows.is_empty() {
            return;
        }
        let reach = size * (3.0 / TERMS as f32).sqrt();
        for row in rows.chunks_mut(self.0[0].len()) {
            for _ in 0..TERMS {
                let deviation = &self.0[rng.random_range(0..self.0.len())];
                let share = rng.random_range(-reach..reach);
                row.iter_mut().zip(deviation).for_each(|(value, by)| *value += share * by);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn noise_follows_what_varies_within_classes_and_spares_what_parts_them() {
        // The first two columns move against each other, and the third is the class.
        let values = vec![1.0, -1.0, 0.0, -1.0, 1.0, 0.0, 1.0, -1.0, 9.0, -1.0, 1.0, 9.0];
        let train = (0..4).map(|row| (row, 1.0)).collect();
        let variation = Variation::new(&values, 3, &train, &[0, 0, 1, 1]);
        let mut noise = vec![0.0; 15_000];
        variation.add(&mut noise, 2.0, &mut Rng::seed_from_u64(1));
        assert!(noise.chunks(3).all(|row| row[0] == -row[1] && row[2] == 0.0));
        let variance = noise.chunks(3).map(|row| row[0] * row[0]).sum::<f32>() / 5000.0;
        assert!((variance - 4.0).abs() < 0.2, "{variance}");
    }
}
