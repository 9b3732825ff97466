//! Kernel canonical correlation analysis, by Nyström's approximation.
//!
//! A function is a weighted sum of the Gaussian kernel exp(-gamma |x - c|^2) at some landmarks c.
//! Only matrices of landmarks by landmarks are held, so memory does not grow with the rows.

use std::collections::HashSet;

use candle_core::Tensor;
use rand::seq::SliceRandom;

use super::variables::{Variable, Variables, bits};
use crate::{
    data::Rows,
    error::Result,
    export::{Layer, Network},
    extractors::View,
    layers::{Bag, Dense, Pass, Rng, tensor, values},
    linear::{Matrix, correlations, eigen, matrix, to_tensor},
};

const LANDMARKS: usize = 800;
/// With a large vocabulary there are fewer landmarks, so that their table stays near this size.
const MOST_TABLE_NUMBERS: usize = 1 << 24;
const ROWS_AT_ONCE: usize = 2048;
/// Eigenvalues of the landmarks' kernel matrix below this share of the largest are rounding.
const LEAST_EIGENVALUE: f64 = 1e-6;
/// The ridges that are tried, as shares of a variable's total variance.
const RIDGES: [f64; 6] = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6];

/// The kernel's exponent is 2 gamma x.c - gamma |x|^2 - gamma |c|^2. That is linear in the dense
/// columns and their squares, and in the tokens, each of which is a column of 0 or 1.
pub(super) struct Kernel {
    /// Reads the dense columns, then their squares.
    dense: Option<Dense>,
    tokens: Option<Bag>,
    /// -gamma |c|^2.
    offsets: Vec<f32>,
    dense_width: usize,
    slots: usize,
}

/// Distinct training rows, at random.
fn landmarks(of: &Variable, train: &Rows, rng: &mut Rng) -> Vec<usize> {
    let most =
        LANDMARKS.min(MOST_TABLE_NUMBERS / (of.view.vocabulary + 2 * of.view.dense.width).max(1));
    let mut rows = train.indices.clone();
    rows.shuffle(rng);
    let mut seen = HashSet::new();
    rows.into_iter().filter(|&row| seen.insert(bits(of.row(row)))).take(most.max(2)).collect()
}

impl Kernel {
    /// gamma is 1 over the mean squared distance between two landmarks.
    fn new(view: &View, landmarks: &[usize]) -> Result<Self> {
        let count = landmarks.len();
        let width = view.dense.width;
        // Both have a column for each landmark.
        let mut numbers = vec![0.0; width * count];
        let mut items = vec![0.0; (view.vocabulary + 1) * count];
        for (landmark, &row) in landmarks.iter().enumerate() {
            for (column, &value) in view.dense.row(row).iter().enumerate() {
                numbers[column * count + landmark] = value;
            }
            for &token in view.tokens.row(row).iter().filter(|&&token| token != 0) {
                items[token as usize * count + landmark] = 1.0;
            }
        }

        let mut norms = vec![0.0f32; count];
        let mut centre_norm = 0.0;
        for coordinate in numbers.chunks(count).chain(items.chunks(count)) {
            norms.iter_mut().zip(coordinate).for_each(|(norm, value)| *norm += value * value);
            centre_norm += (coordinate.iter().sum::<f32>() / count as f32).powi(2);
        }
        let variance = norms.iter().sum::<f32>() / count as f32 - centre_norm;
        let gamma = 0.5 / variance.max(1e-6);

        numbers.iter_mut().for_each(|value| *value *= 2.0 * gamma);
        numbers.resize(2 * width * count, -gamma);
        // The first row is token 0, which adds nothing.
        items[count..].iter_mut().for_each(|value| *value = gamma * (2.0 * *value - 1.0));
        let dense = (width > 0).then(|| {
            Dense::from_parts(
                &tensor(numbers, (2 * width, count))?,
                &tensor(vec![0.0; count], count)?,
            )
        });
        let tokens = (view.tokens.width > 0).then(|| Bag::of(items, count));
        Ok(Self {
            dense: dense.transpose()?,
            tokens: tokens.transpose()?,
            offsets: norms.iter().map(|norm| -gamma * norm).collect(),
            dense_width: width,
            slots: view.tokens.width,
        })
    }

    /// Rows x landmarks.
    pub(super) fn at(&self, view: &View, rows: &[usize]) -> candle_core::Result<Tensor> {
        let batch = view.batch(rows);
        let mut exponents =
            tensor(self.offsets.repeat(rows.len()), (rows.len(), self.offsets.len()))?;
        if let Some(dense) = &self.dense {
            let x = tensor(batch.dense, (rows.len(), self.dense_width))?;
            exponents = (exponents
                + dense.forward(&Tensor::cat(&[&x, &x.sqr()?], 1)?, &mut Pass::Infer)?)?;
        }
        if let Some(tokens) = &self.tokens {
            exponents = (exponents + tokens.forward(batch.tokens, self.slots)?)?;
        }
        exponents.detach().exp()
    }

    /// The layers that follow the view's front.
    pub(super) fn export(&self) -> Result<Network> {
        let mut terms = Vec::new();
        if let Some(dense) = &self.dense {
            let with_squares = Layer::Branches(vec![Network::default(), Layer::Square.into()]);
            terms.push(
                Network::columns(0..self.dense_width).then(with_squares).then(dense.export()?),
            );
        }
        if let Some(tokens) = &self.tokens {
            let slots = self.dense_width..self.dense_width + self.slots;
            terms.push(Network::columns(slots).then(tokens.export()?));
        }
        Ok(Network::from(Layer::Sum(terms))
            .then(Layer::Shift(self.offsets.clone()))
            .then(Layer::Exp))
    }
}

/// Features whose products approximate the kernel, so that a ridge on their weights is the usual
/// penalty of kernel methods.
struct Features<'a> {
    view: &'a View,
    kernel: Kernel,
    /// From the kernel at the landmarks to the features.
    basis: Matrix,
    basis_tensor: Tensor,
}

impl<'a> Features<'a> {
    fn new(of: &'a Variable, train: &Rows, rng: &mut Rng) -> Result<Self> {
        let landmarks = landmarks(of, train, rng);
        let kernel = Kernel::new(&of.view, &landmarks)?;
        let among = matrix(&values(&kernel.at(&of.view, &landmarks)?)?, landmarks.len());
        let (sizes, axes) = eigen((&among + among.transpose()) / 2.0);
        let rank = sizes.iter().take_while(|&&size| size > LEAST_EIGENVALUE * sizes[0]).count();
        let basis =
            axes.columns(0, rank).map_with_location(|_, axis, value| value / sizes[axis].sqrt());
        Ok(Self { view: &of.view, kernel, basis_tensor: to_tensor(&basis)?, basis })
    }

    fn at(&self, rows: &[usize]) -> candle_core::Result<Tensor> {
        self.kernel.at(self.view, rows)?.matmul(&self.basis_tensor)
    }

    /// The kernel, and the layer that gives the features times `weights`.
    fn into_function(self, weights: &Matrix) -> Result<KernelFunction> {
        let landmarks = self.basis.nrows();
        let out = Dense::affine(
            &tensor(vec![0.0; landmarks], landmarks)?,
            &to_tensor(&(self.basis * weights))?,
        )?;
        Ok(KernelFunction { kernel: self.kernel, out })
    }
}

/// The covariance of the features of X, then of Y, on `rows`.
fn covariance(x: &Features<'_>, y: &Features<'_>, rows: &Rows) -> Result<Matrix> {
    let width = x.basis.ncols() + y.basis.ncols();
    let both = |rows: &[usize]| Tensor::cat(&[x.at(rows)?, y.at(rows)?], 1);
    // Sums about a point near the mean lose little to rounding in 32 bits.
    let origin = both(&rows.thinned(ROWS_AT_ONCE).indices)?.mean_keepdim(0)?;

    let mut products = Matrix::zeros(width, width);
    let mut mean = Matrix::zeros(1, width);
    for (indices, weights) in
        rows.indices.chunks(ROWS_AT_ONCE).zip(rows.weights.chunks(ROWS_AT_ONCE))
    {
        let features = both(indices)?.broadcast_sub(&origin)?;
        let shares = weights.iter().map(|weight| (weight / rows.total()) as f32).collect();
        let weighted = features.broadcast_mul(&tensor(shares, (indices.len(), 1))?)?;
        products += matrix(&values(&features.t()?.matmul(&weighted)?)?, width);
        mean += matrix(&values(&weighted.sum(0)?)?, width);
    }
    Ok(products - mean.transpose() * &mean)
}

/// The principal axes of one variable's features.
struct Axes {
    variances: Vec<f64>,
    directions: Matrix,
}

impl Axes {
    fn of(covariance: Matrix) -> Self {
        let (variances, directions) = eigen(covariance);
        Self { variances, directions }
    }

    /// What whitens each axis, under a ridge.
    fn gains(&self, ridge: f64) -> Vec<f64> {
        let penalty = (ridge * self.variances.iter().sum::<f64>()).max(1e-12);
        self.variances.iter().map(|variance| (variance.max(0.0) + penalty).sqrt().recip()).collect()
    }
}

/// The weights of the features of X and of Y, with a column for each mode.
struct Modes {
    for_x: Matrix,
    for_y: Matrix,
}

/// `cross` is the covariance of X's axes with Y's.
fn modes(x: &Axes, y: &Axes, cross: &Matrix, ridge: f64, dims: usize) -> Modes {
    let x_gains = x.gains(ridge);
    let y_gains = y.gains(ridge);
    let whitened =
        cross.map_with_location(|row, column, value| value * x_gains[row] * y_gains[column]);
    let (_, v) = eigen(whitened.transpose() * &whitened);
    let v = v.columns(0, dims.min(v.ncols())).into_owned();
    let u = whitened * &v;
    Modes {
        for_x: &x.directions * u.map_with_location(|axis, _, value| value * x_gains[axis]),
        for_y: &y.directions * v.map_with_location(|axis, _, value| value * y_gains[axis]),
    }
}

pub(super) struct KernelFunction {
    pub(super) kernel: Kernel,
    pub(super) out: Dense,
}

/// f and g, with up to `dims` outputs each. The validation rows choose the ridge.
pub(super) fn fit(
    variables: &Variables,
    dims: usize,
    rng: &mut Rng,
) -> Result<[KernelFunction; 2]> {
    let x = Features::new(&variables.x, &variables.train, rng)?;
    let y = Features::new(&variables.y, &variables.train, rng)?;
    let split = x.basis.ncols();
    let all = covariance(&x, &y, &variables.train)?;
    let (x_axes, y_axes) = rayon::join(
        || Axes::of(all.view_range(..split, ..split).into_owned()),
        || Axes::of(all.view_range(split.., split..).into_owned()),
    );
    let cross =
        x_axes.directions.transpose() * all.view_range(..split, split..) * &y_axes.directions;

    let checked = variables.validation.thinned(4 * ROWS_AT_ONCE);
    let x_checked = x.at(&checked.indices)?;
    let y_checked = y.at(&checked.indices)?;
    let held_out_inertia = |modes: &Modes| -> Result<f64> {
        let f = values(&x_checked.matmul(&to_tensor(&modes.for_x)?)?)?;
        let g = values(&y_checked.matmul(&to_tensor(&modes.for_y)?)?)?;
        Ok(correlations(&f, &g, &checked.weights).iter().map(|sigma| sigma * sigma.abs()).sum())
    };
    let [first_ridge, other_ridges @ ..] = RIDGES;
    let mut best = modes(&x_axes, &y_axes, &cross, first_ridge, dims);
    for ridge in other_ridges {
        let next = modes(&x_axes, &y_axes, &cross, ridge, dims);
        if held_out_inertia(&next)? > held_out_inertia(&best)? {
            best = next;
        }
    }
    Ok([x.into_function(&best.for_x)?, y.into_function(&best.for_y)?])
}
