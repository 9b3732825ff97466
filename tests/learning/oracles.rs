//! Tables of 100,000 draws of (x, s, y), against a dense SVD.

use nalgebra::DMatrix;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::{Gamma, weighted::WeightedIndex};

use crate::{
    likeness,
    support::{Scratch, assert_near, numbers},
};

const XS: usize = 10;
const YS: usize = 4;

/// Writes `counts.csv`. Returns the exact sigmas, and each mode's f(x).
fn oracle(scratch: &Scratch, concentration: f64) -> (Vec<f64>, Vec<Vec<f64>>) {
    let (rng, mut counts) = (&mut StdRng::seed_from_u64(7), DMatrix::from_element(XS, 3 * YS, 1.0));
    let law = WeightedIndex::new(
        (0..counts.len()).map(|_| rng.sample(Gamma::new(concentration, 1.0).unwrap())),
    )
    .unwrap();
    (0..100_000).for_each(|_| counts[rng.sample(&law)] += 1.0);
    let rows = (0..counts.len())
        .map(|at| format!("x{},s{},y{},{}", at % XS, at / XS / YS, at / XS % YS, counts[at]));
    scratch.write_lines("counts.csv", std::iter::once("x,s,y,count".into()).chain(rows));

    let p: DMatrix<f64> = &counts / counts.sum();
    let (px, psy) = (p.column_sum(), p.row_sum());
    let residual = p.map_with_location(|x, sy, joint| {
        let markov = p.view((x, sy / YS * YS), (1, YS)).sum() * psy[sy]
            / psy.columns(sy / YS * YS, YS).sum();
        (joint - markov) / (px[x] * psy[sy]).sqrt()
    });
    let svd = residual.svd(true, false);
    let f = |mode| (0..XS).map(|x| svd.u.as_ref().unwrap()[(x, mode)] / px[x].sqrt()).collect();
    (svd.singular_values.iter().copied().take(XS - 1).collect(), (0..4).map(f).collect())
}

#[test]
fn svd_with_side_information_matches_a_dense_decomposition() {
    let scratch = Scratch::new();
    for concentration in [8.0, 0.3] {
        let (sigmas, f) = oracle(&scratch, concentration);
        let found = scratch
            .ok("analyze counts.csv --x x --y y --side s --weight count --json")
            .says(&["method: svd"])
            .json();
        assert_near(&numbers(&found["correlations"]), &sigmas, 1e-9);
        let first: Vec<f64> =
            (0..XS).map(|x| found["x"][x]["standard"][0].as_f64().unwrap().abs()).collect();
        assert_near(&first, &f[0].iter().map(|value| value.abs()).collect::<Vec<_>>(), 1e-9);

        let plain = scratch.ok("analyze counts.csv --x x --y s --weight count --json").json();
        assert_near(
            &numbers(&found["markov_correlations"]),
            &numbers(&plain["correlations"]),
            1e-9,
        );
        let whole = scratch.ok("analyze counts.csv --x x --y s,y --weight count --json").json();
        let nats = |part: &serde_json::Value| part["exact"].as_f64().unwrap();
        assert_near(
            &[nats(&found["information"]) + nats(&found["markov_information"])],
            &[nats(&whole["information"])],
            1e-9,
        );
    }
}

#[test]
fn the_paper_objective_learns_the_exact_modes() {
    for concentration in [8.0, 0.3] {
        let scratch = Scratch::new();
        let (sigmas, f) = oracle(&scratch, concentration);
        let train = "train counts.csv --x x --side s --label y --weight count --objective paper --k 4 --bits 32";
        let found = scratch.ok(&format!("{train} --out model --json")).json();
        assert_near(&numbers(&found["training_sigmas"]), &sigmas[..4], 0.01);
        assert_near(&numbers(&found["correlations"]), &sigmas[..4], 0.02);

        let codes = scratch.ok("edge --model model --input counts.csv --print-codes").lines();
        let distinct = |mode: usize| {
            (0..5).all(|other| other == mode || (sigmas[mode] - sigmas[other]).abs() > 0.008)
        };
        assert!((0..4).any(distinct));
        for mode in (0..4).filter(|&mode| distinct(mode)) {
            let feature = |x: usize| {
                u32::from_str_radix(&codes[x]["code"].as_str().unwrap()[8 * mode..][..8], 16)
                    .unwrap()
            };
            let learnt: Vec<f64> = (0..XS).map(|x| f32::from_bits(feature(x)).into()).collect();
            assert!(likeness(&learnt, &f[mode]) > 0.98, "mode {mode} of {sigmas:?}: {learnt:?}");
        }
    }
}
