//! The principal inertia components loss (Hsu, Salamatian and Calmon), on centred outputs:
//!
//! ```text
//! L = E|g|^2 - 2 |Cf^-1/2 Cfg|_*          Cf = E[f f'] + 1e-4 I,  Cfg = E[f g']
//! ```
//!
//! With W = Cf^-1 Cfg and R = (Cfg' W)^-1/2, the nuclear norm's gradients are W R for Cfg and
//! -1/2 W R W' for Cf. They are computed in 64 bits outside the graph, so no SVD is differentiated.

use candle_core::{Result, Tensor};

use crate::{
    layers::values,
    linear::{Matrix, eigen, matrix, to_tensor},
};

const RIDGE: f64 = 1e-4;
/// Keeps R finite when a correlation is 0.
const LEAST_EIGENVALUE: f64 = 1e-8;

fn power(symmetric: Matrix, exponent: f64) -> Matrix {
    let (values, vectors) = eigen(symmetric);
    vectors.map_with_location(|_, column, entry| {
        entry * values[column].max(LEAST_EIGENVALUE).powf(exponent)
    }) * vectors.transpose()
}

pub(super) fn loss(f: &Tensor, g: &Tensor) -> Result<Tensor> {
    let ((rows, dims), centred) = (f.dims2()?, |x: &Tensor| x.broadcast_sub(&x.mean_keepdim(0)?));
    let f = centred(f)?;
    let g = centred(g)?;
    let own = (f.t()?.matmul(&f)? / rows as f64)?;
    let cross = (f.t()?.matmul(&g)? / rows as f64)?;
    let cf = matrix(&values(&own)?, dims);
    let cfg = matrix(&values(&cross)?, dims);
    let energy = (g.sqr()?.sum_all()? / rows as f64)?;
    if !(cf.sum() + cfg.sum()).is_finite() {
        return energy * f64::NAN;
    }
    let w = power(&cf + Matrix::identity(dims, dims) * RIDGE, -1.0) * &cfg;
    let for_cross = &w * power(cfg.transpose() * &w, -0.5);
    let for_own = &for_cross * w.transpose() * -0.5;
    // Linear in both matrices, with the norm's value and gradients.
    let norm = (((cross * to_tensor(&for_cross)?)?.sum_all()?
        + (own * to_tensor(&for_own)?)?.sum_all()?)?
        - for_own.dot(&cf))?;
    energy - (norm * 2.0)?
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::layers::{Rng, gradients, random};

    #[test]
    fn the_loss_matches_finite_differences_and_stays_finite_below_its_rank() {
        let rng = &mut Rng::seed_from_u64(1);
        let f = random(rng, (9, 3), 1.0).unwrap();
        let g = random(rng, (9, 3), 1.0).unwrap();
        gradients::check(&[f.clone(), g.clone()], || loss(&f, &g));
        let few = random(rng, (2, 5), 1.0).unwrap();
        let grads = loss(&few, &few).unwrap().backward().unwrap();
        assert!(values(grads.get(&few).unwrap()).unwrap().iter().all(|slope| slope.is_finite()));
    }
}
