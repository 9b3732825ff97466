//! Linear algebra in 64 bits, outside any graph.

use nalgebra::{DMatrix, DVector};

use crate::layers::tensor;

pub(crate) type Matrix = DMatrix<f64>;

/// The eigenvalues of a symmetric matrix, largest first, and their vectors as columns.
pub(crate) fn eigen(symmetric: Matrix) -> (Vec<f64>, Matrix) {
    let found = symmetric.symmetric_eigen();
    let mut order: Vec<usize> = (0..found.eigenvalues.len()).collect();
    order.sort_by(|&a, &b| found.eigenvalues[b].total_cmp(&found.eigenvalues[a]));
    (
        order.iter().map(|&at| found.eigenvalues[at]).collect(),
        found.eigenvectors.select_columns(&order),
    )
}

/// Rows of `width` numbers, one after another.
pub(crate) fn matrix(values: &[f32], width: usize) -> Matrix {
    Matrix::from_row_iterator(values.len() / width, width, values.iter().map(|&value| value.into()))
}

pub(crate) fn to_tensor(matrix: &Matrix) -> candle_core::Result<candle_core::Tensor> {
    tensor(matrix.transpose().iter().map(|&value| value as f32).collect(), matrix.shape())
}

/// Weighted rows, centred and scaled so that a product of two of these is a covariance.
pub(crate) struct Centred {
    pub(crate) mean: Vec<f32>,
    pub(crate) rows: Matrix,
}

impl Centred {
    pub(crate) fn new(values: &[f32], weights: &[f64]) -> Self {
        let shares = DVector::from_column_slice(weights) / weights.iter().sum::<f64>();
        let roots = shares.map(f64::sqrt);
        let mut rows = matrix(values, values.len() / weights.len());
        let mut mean = Vec::new();
        for mut column in rows.column_iter_mut() {
            let centre = column.dot(&shares);
            column.add_scalar_mut(-centre);
            column.component_mul_assign(&roots);
            mean.push(centre as f32);
        }
        Self { mean, rows }
    }

    pub(crate) fn covariance(&self, other: &Self) -> Matrix {
        self.rows.transpose() * &other.rows
    }

    /// The principal axes, each scaled to unit variance. Those with none are left out.
    pub(crate) fn whitening(&self) -> Matrix {
        let (variances, axes) = eigen(self.covariance(self));
        let rank = variances
            .iter()
            .take_while(|&&variance| variance > 1e-7 * variances[0].max(1e-12))
            .count();
        Matrix::from_fn(axes.nrows(), rank, |row, axis| axes[(row, axis)] / variances[axis].sqrt())
    }
}

/// The maps that give canonical variates, and their correlations, largest first.
pub(crate) struct Canonical {
    pub(crate) for_f: Matrix,
    pub(crate) for_g: Matrix,
    pub(crate) sigmas: Vec<f64>,
}

/// The sign of each variate is such that f is skewed to the right.
pub(crate) fn canonical(f: &Centred, g: &Centred, most: usize) -> Canonical {
    let wf = f.whitening();
    let wg = g.whitening();
    let dims = most.min(wf.ncols()).min(wg.ncols());
    if dims == 0 {
        return Canonical {
            for_f: Matrix::zeros(wf.nrows(), 0),
            for_g: Matrix::zeros(wg.nrows(), 0),
            sigmas: Vec::new(),
        };
    }
    let cross = wf.transpose() * f.covariance(g) * &wg;
    let (inertias, u) = eigen(&cross * cross.transpose());
    let sigmas: Vec<f64> =
        inertias[..dims].iter().map(|inertia| inertia.clamp(0.0, 1.0).sqrt()).collect();
    let skews = (&f.rows * &wf * u.columns(0, dims)).map(|value| value.powi(3)).row_sum();
    let u = u.columns(0, dims).map_with_location(|_, mode, value| value * skews[mode].signum());
    let v =
        (cross.transpose() * &u).map_with_location(|_, mode, value| value / sigmas[mode].max(1e-9));
    Canonical { for_f: wf * u, for_g: wg * v, sigmas }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) mean: f64,
    pub(crate) deviation: f64,
}

/// The weighted mean and deviation of each column.
pub(crate) fn spreads(values: &[f32], weights: &[f64]) -> Vec<Spread> {
    let width = values.len() / weights.len();
    let total: f64 = weights.iter().sum();
    let average = |term: &dyn Fn(&[f32]) -> f64| {
        values.chunks(width).zip(weights).map(|(row, w)| w * term(row)).sum::<f64>() / total
    };
    let column = |at: usize| {
        let mean = average(&|row| row[at].into());
        Spread { mean, deviation: average(&|row| (f64::from(row[at]) - mean).powi(2)).sqrt() }
    };
    (0..width).map(column).collect()
}

/// The weighted correlation of each column of `f` with the same column of `g`, or 0 if either is
/// constant.
pub(crate) fn correlations(f: &[f32], g: &[f32], weights: &[f64]) -> Vec<f64> {
    let products: Vec<f32> = f.iter().zip(g).map(|(f, g)| f * g).collect();
    let [f, g, products] = [f, g, &products].map(|values| spreads(values, weights));
    let correlation = |column: usize| {
        let scale = f[column].deviation * g[column].deviation;
        let covariance = products[column].mean - f[column].mean * g[column].mean;
        if scale > 1e-12 { (covariance / scale).clamp(-1.0, 1.0) } else { 0.0 }
    };
    (0..f.len()).map(correlation).collect()
}
