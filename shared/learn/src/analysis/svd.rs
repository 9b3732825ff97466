//! The exact modes of a table of counts: the SVD of
//!
//! ```text
//! C = (P(x,s,y) - P(x,s) P(y|s)) / sqrt(P(x) P(s,y))
//! ```
//!
//! With one value of S this is classical correspondence analysis. C = A (I - M), where
//! A = P / sqrt(P(x) P(s,y)) is sparse and M projects on the functions of s. Only the Gram matrix
//! of the shorter side is ever dense.

use std::collections::BTreeMap;

use super::counts::Cell;
use crate::{
    Error, Result,
    linear::{Matrix, eigen},
};

/// The most categories on the shorter side.
const SHORTER_SIDE: usize = 2000;
/// A smaller sigma is rounding error.
const ZERO: f64 = 1e-6;

/// One side of the table.
pub(super) struct Points {
    pub(super) masses: Vec<f64>,
    /// f or g: one column a mode, of mean 0 and variance 1. A point without mass is at 0.
    pub(super) standard: Matrix,
    /// The squared chi-squared distance from the centre, over all modes.
    pub(super) distances: Vec<f64>,
}

pub(super) struct Modes {
    /// Every sigma that is not 0.
    pub(super) sigmas: Vec<f64>,
    pub(super) x: Points,
    /// The points of `pairs`.
    pub(super) y: Points,
    /// Each (s, y) that occurs, sorted.
    pub(super) pairs: Vec<[u32; 2]>,
    /// I(X; Y | S), in nats.
    pub(super) information: f64,
    pub(super) degrees_of_freedom: f64,
}

/// The sum of v v' over sparse vectors, given as (vector, position, value) sorted by vector and position.
fn gram(entries: &[(usize, usize, f64)], size: usize) -> Matrix {
    let mut sum = Matrix::zeros(size, size);
    for vector in entries.chunk_by(|a, b| a.0 == b.0) {
        for (start, &(_, column, scale)) in vector.iter().enumerate() {
            let out = &mut sum.as_mut_slice()[column * size..][..size];
            vector[start..].iter().for_each(|&(_, row, value)| out[row] += scale * value);
        }
    }
    sum.fill_upper_triangle_with_lower_triangle();
    sum
}

fn transposed(entries: &[(usize, usize, f64)]) -> Vec<(usize, usize, f64)> {
    let mut turned: Vec<_> =
        entries.iter().map(|&(row, column, value)| (column, row, value)).collect();
    turned.sort_unstable_by_key(|&(vector, position, _)| (vector, position));
    turned
}

/// The modes of sorted `cells` over `xs` categories of X, with coordinates for the first `dims`.
pub(super) fn decompose(cells: &[Cell], xs: usize, dims: usize) -> Result<Modes> {
    let total: f64 = cells.iter().map(|cell| cell.1).sum();
    let mut px = vec![0.0; xs];
    let mut by_pair = BTreeMap::new();
    for &([x, s, y], count) in cells {
        px[x as usize] += count / total;
        *by_pair.entry([s, y]).or_insert(0.0) += count / total;
    }
    let (pairs, py): (Vec<[u32; 2]>, Vec<f64>) = by_pair.into_iter().unzip();
    if xs.min(pairs.len()) > SHORTER_SIDE {
        let cause = format!(
            "the table is {xs} x {}; svd's limit is {SHORTER_SIDE} on the shorter side. Use --method pic or hscore",
            pairs.len()
        );
        return Err(Error::Setting(cause));
    }
    let mut ps = vec![0.0; pairs.last().map_or(0, |pair| pair[0] as usize + 1)];
    pairs.iter().zip(&py).for_each(|(pair, mass)| ps[pair[0] as usize] += mass);

    // B = P(x,s) / sqrt(P(x) P(s)), so that C C' = A A' - B B'.
    let mut a = Vec::with_capacity(cells.len());
    let mut b = Vec::new();
    let mut information = 0.0;
    let mut xs_given_s = vec![0.0; ps.len()];
    let mut x_squares = vec![0.0; xs];
    let mut y_squares = vec![0.0; pairs.len()];
    let mut b_squares = vec![0.0; ps.len()];
    for same in cells.chunk_by(|a, b| a.0[..2] == b.0[..2]) {
        let x = same[0].0[0] as usize;
        let s = same[0].0[1] as usize;
        let pxs = same.iter().map(|cell| cell.1).sum::<f64>() / total;
        let shared = pxs / (px[x] * ps[s]).sqrt();
        b.push((x, s, shared));
        x_squares[x] -= shared * shared;
        b_squares[s] += shared * shared;
        xs_given_s[s] += 1.0;
        for &([_, s_id, y], count) in same {
            let column = pairs.partition_point(|pair| *pair < [s_id, y]);
            let p = count / total;
            let entry = p / (px[x] * py[column]).sqrt();
            a.push((x, column, entry));
            information += p * (p * ps[s] / (pxs * py[column])).ln();
            x_squares[x] += entry * entry;
            y_squares[column] += entry * (entry - 2.0 * shared * (py[column] / ps[s]).sqrt());
        }
    }
    let roots: Vec<f64> =
        pairs.iter().zip(&py).map(|(pair, mass)| (mass / ps[pair[0] as usize]).sqrt()).collect();
    let centre = |mut columns: Matrix| {
        for mut column in columns.column_iter_mut() {
            let mut means = vec![0.0; ps.len()];
            pairs
                .iter()
                .enumerate()
                .for_each(|(at, pair)| means[pair[0] as usize] += roots[at] * column[at]);
            pairs
                .iter()
                .enumerate()
                .for_each(|(at, pair)| column[at] -= roots[at] * means[pair[0] as usize]);
        }
        columns
    };

    let by_columns = pairs.len() <= xs;
    let (inertias, vectors) = eigen(match by_columns {
        true => centre(centre(gram(&a, pairs.len())).transpose()),
        false => gram(&transposed(&a), xs) - gram(&transposed(&b), xs),
    });
    let sigmas: Vec<f64> = inertias
        .iter()
        .map(|inertia| inertia.clamp(0.0, 1.0).sqrt())
        .take_while(|&sigma| sigma > ZERO)
        .collect();
    let known = vectors.columns(0, dims.min(sigmas.len())).into_owned();
    let mut other = Matrix::zeros(if by_columns { xs } else { pairs.len() }, known.ncols());
    for (mode, sigma) in sigmas.iter().enumerate().take(dims) {
        for &(x, column, entry) in &a {
            let (to, from) = if by_columns { (x, column) } else { (column, x) };
            other[(to, mode)] += entry * known[(from, mode)] / sigma;
        }
    }
    let (mut u, mut v) = if by_columns { (other, known) } else { (known, centre(other)) };
    for mode in 0..u.ncols() {
        // The category of X that contributes most is positive. Of equals, the first decides.
        let most = u.column(mode).amax();
        if u.column(mode)
            .iter()
            .find(|value| value.abs() > most * (1.0 - 1e-9))
            .is_some_and(|&value| value < 0.0)
        {
            u.column_mut(mode).neg_mut();
            v.column_mut(mode).neg_mut();
        }
    }
    y_squares
        .iter_mut()
        .zip(&pairs)
        .zip(&roots)
        .for_each(|((square, pair), root)| *square += root * root * b_squares[pair[0] as usize]);
    let points = |vectors: Matrix, masses: Vec<f64>, squares: Vec<f64>| {
        let over = |value: f64, by: f64| if by > 0.0 { value / by } else { 0.0 };
        Points {
            standard: vectors.map_with_location(|row, _, value| over(value, masses[row].sqrt())),
            distances: squares
                .iter()
                .zip(&masses)
                .map(|(&square, &mass)| over(square, mass).max(0.0))
                .collect(),
            masses,
        }
    };
    let freedom = pairs
        .chunk_by(|a, b| a[0] == b[0])
        .map(|same| (same.len() as f64 - 1.0) * (xs_given_s[same[0][0] as usize] - 1.0));
    let degrees_of_freedom = freedom.sum();
    Ok(Modes {
        sigmas,
        x: points(u, px, x_squares),
        y: points(v, py, y_squares),
        pairs,
        information: information.max(0.0),
        degrees_of_freedom,
    })
}
