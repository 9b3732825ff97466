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

/// Writes `counts.csv`, and returns P as X by (S, Y).
fn joint(scratch: &Scratch, concentration: f64) -> DMatrix<f64> {
    let (rng, mut counts) = (&mut StdRng::seed_from_u64(7), DMatrix::from_element(XS, 3 * YS, 1.0));
    let law = WeightedIndex::new(
        (0..counts.len()).map(|_| rng.sample(Gamma::new(concentration, 1.0).unwrap())),
    )
    .unwrap();
    (0..100_000).for_each(|_| counts[rng.sample(&law)] += 1.0);
    let rows = (0..counts.len())
        .map(|at| format!("x{},s{},y{},{}", at % XS, at / XS / YS, at / XS % YS, counts[at]));
    scratch.write_lines("counts.csv", std::iter::once("x,s,y,count".into()).chain(rows));
    &counts / counts.sum()
}

/// Writes `counts.csv`. Returns the exact sigmas, and each mode's f(x).
fn oracle(scratch: &Scratch, concentration: f64) -> (Vec<f64>, Vec<Vec<f64>>) {
    let p = joint(scratch, concentration);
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

/// The most that `rank` features can gain in the conditional metric: the best approximation of
/// P(y|x,s) - P(y|s) under the weights P(x,s), by alternating least squares.
fn exact_gain(p: &DMatrix<f64>, rank: usize) -> f64 {
    let weights = p.map_with_location(|x, sy, _| p.view((x, sy / YS * YS), (1, YS)).sum());
    let residual = p.map_with_location(|x, sy, joint| {
        joint / weights[(x, sy)] - p.column(sy).sum() / weights.column(sy).sum()
    });
    // The best factor for each column of `target`, given the other.
    let fit = |other: &DMatrix<f64>, target: &DMatrix<f64>, weights: &DMatrix<f64>| {
        let solve = |column: usize| {
            let weighted = DMatrix::from_diagonal(&weights.column(column)) * other;
            let inverse = (other.transpose() * &weighted).pseudo_inverse(1e-14).unwrap();
            (inverse * weighted.transpose() * target.column(column)).transpose()
        };
        DMatrix::from_rows(&(0..target.ncols()).map(solve).collect::<Vec<_>>())
    };
    let start = residual.component_mul(&weights.map(f64::sqrt)).svd(true, false).u.unwrap();
    let mut f = start.columns(0, rank).into_owned();
    for _ in 0..200 {
        f = fit(&fit(&f, &residual, &weights), &residual.transpose(), &weights.transpose());
    }
    let left = &residual - &f * fit(&f, &residual, &weights).transpose();
    let size = |part: &DMatrix<f64>| part.component_mul(part).dot(&weights);
    YS as f64 * (size(&residual) - size(&left))
}

#[test]
fn the_conditional_objective_finds_the_exact_gains_and_at_full_rank_the_true_posterior() {
    for concentration in [8.0, 0.3] {
        let scratch = Scratch::new();
        let p = joint(&scratch, concentration);
        scratch.write(
            "exact.toml",
            "objective = 'conditional'\ndropout = 0\nweight-decay = 0\nwidth = 64\n",
        );
        let task = "counts.csv --x x --side s --label y --weight count --validation counts.csv";
        let flags = "--config exact.toml --k 9 --bits 32 --effort 0.6 --out model --json";
        let found = scratch.ok(&format!("train {task} {flags}")).json();
        assert_eq!(found["objective"], "conditional");

        let gains = numbers(&found["gains"]);
        assert!(gains.is_sorted_by(|a, b| a + 0.01 * gains[0] >= *b), "{gains:?}");
        let exact: Vec<f64> = (1..=9).map(|rank| exact_gain(&p, rank)).collect();
        let summed: Vec<f64> = (1..=9).map(|rank| gains[..rank].iter().sum()).collect();
        // In this metric the best features of one rank need not include those of the rank below.
        // So a prefix may fall a little short of its rank's best, and the whole code may not.
        assert_near(&summed, &exact, 0.06 * exact[8]);
        assert_near(&summed[8..], &exact[8..], 0.02 * exact[8]);

        // The file's rows go through P by columns.
        let answers = scratch.ok("predict model counts.csv --probabilities").lines();
        let mut error = 0.0;
        for (at, answer) in answers.iter().enumerate() {
            let given = p.view((at % XS, at / XS / YS * YS), (1, YS)).sum();
            let found = answer["probabilities"][format!("y{}", at / XS % YS)].as_f64().unwrap();
            error += given * (found - p[at] / given).abs() / YS as f64;
        }
        assert!(error < 0.01, "the posterior is {error} out");
    }
}
