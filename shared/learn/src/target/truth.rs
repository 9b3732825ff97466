//! The right answers.

/// The right answers to some rows. Every list has an entry for each row, or is empty.
#[derive(Debug, Clone, Default)]
pub(crate) struct Truth {
    /// The class, or the knot nearest to the value. A class that training never saw has the position
    /// past the last.
    pub(crate) labels: Vec<u32>,
    /// Of a numeric target.
    pub(crate) values: Vec<f64>,
    pub(crate) weights: Vec<f64>,
}

impl Truth {
    pub(crate) fn count(&self) -> usize {
        self.labels.len()
    }

    /// The number of samples that the rows stand for. Weights that sum to less are shares.
    pub(crate) fn samples(&self) -> f64 {
        self.weights.iter().sum::<f64>().max(self.count() as f64)
    }

    pub(crate) fn append(&mut self, more: Self) {
        self.labels.extend(more.labels);
        self.values.extend(more.values);
        self.weights.extend(more.weights);
    }

    /// The `rows`, with other weights.
    pub(crate) fn select(&self, rows: &[usize], weights: Vec<f64>) -> Self {
        Self {
            labels: rows.iter().map(|&row| self.labels[row]).collect(),
            values: rows.iter().filter_map(|&row| self.values.get(row).copied()).collect(),
            weights,
        }
    }
}
