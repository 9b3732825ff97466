//! The H-score against the exact algebra of Xu and Zheng, on small tables of counts.
//!
//! A function of (x, s, y) is an |X| x |S||Y| matrix. Under the metric distribution P(x) P(s,y),
//! it is scaled by sqrt(P(x) P(s,y)), so that its norm is the matrix's own.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer};
use nalgebra::{DMatrix, DVector};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use sidewire_learn::Nesting;

type Matrix = DMatrix<f64>;

const XS: usize = 6;
const YS: usize = 3;

struct Joint {
    counts: Matrix,
    p: Matrix,
    px: DVector<f64>,
    psy: DVector<f64>,
}

fn uniform(rows: usize, columns: usize, seed: u64) -> Matrix {
    let rng = &mut StdRng::seed_from_u64(seed);
    Matrix::from_fn(rows, columns, |_, _| rng.random_range(-1.0..1.0))
}

fn tensor(matrix: &Matrix) -> Tensor {
    let values = matrix.transpose().iter().map(|&value| value as f32).collect();
    Tensor::from_vec(values, matrix.shape(), &Device::Cpu).unwrap()
}

fn best_of_rank(matrix: Matrix, rank: usize) -> Matrix {
    let mut svd = matrix.svd(true, true);
    svd.singular_values.iter_mut().skip(rank).for_each(|value| *value = 0.0);
    svd.recompose().unwrap()
}

#[track_caller]
fn assert_same(a: &Matrix, b: &Matrix, tolerance: f64) {
    assert!((a - b).norm() < tolerance && b.norm() > 10.0 * tolerance, "{a} is not {b}");
}

impl Joint {
    fn new(counts: Matrix) -> Self {
        let p = &counts / counts.sum();
        Self { px: p.column_sum(), psy: p.row_sum().transpose(), p, counts }
    }

    fn random(sides: usize) -> Self {
        Self::new(
            uniform(XS, sides * YS, 1)
                .map(|value| (300.0 * value.powi(2)).ceil() / sides as f64)
                .map(f64::ceil),
        )
    }

    fn scaled(&self, function: &Matrix) -> Matrix {
        function.map_with_location(|x, sy, value| value * (self.px[x] * self.psy[sy]).sqrt())
    }

    fn density(&self, p: &Matrix) -> Matrix {
        self.scaled(&p.map_with_location(|x, sy, value| value / (self.px[x] * self.psy[sy])))
    }

    /// The centred density ratio.
    fn ratio(&self) -> Matrix {
        self.density(&(&self.p - &self.px * self.psy.transpose()))
    }

    /// P(x,s) P(y|s), under which X - S - Y is a Markov chain.
    fn markov(&self) -> Matrix {
        self.p.map_with_location(|x, sy, _| {
            let first = sy / YS * YS;
            self.p.view((x, first), (1, YS)).sum() * self.psy[sy] / self.psy.rows(first, YS).sum()
        })
    }

    fn conditional(&self) -> Matrix {
        self.density(&(&self.p - self.markov()))
    }

    /// The orthogonal projection on the functions of (x, s), by least squares.
    fn onto_side(&self, scaled: &Matrix) -> Matrix {
        let basis = Matrix::from_fn(self.psy.len(), self.psy.len() / YS, |sy, s| {
            f64::from(sy / YS == s) * self.psy[sy].sqrt()
        });
        scaled * &basis * basis.clone().pseudo_inverse(1e-12).unwrap()
    }

    /// The x, the s and the (s, y) of every sample.
    fn samples(&self) -> [Tensor; 3] {
        let cells =
            (0..self.counts.len()).flat_map(|at| std::iter::repeat_n(at, self.counts[at] as usize));
        let parts: [fn(usize) -> usize; 3] = [|at| at % XS, |at| at / XS / YS, |at| at / XS];
        parts.map(|part| {
            Tensor::from_iter(cells.clone().map(|at| part(at) as u32), &Device::Cpu).unwrap()
        })
    }

    /// Maximises the score over tables. Returns each mode's f g', the first `k_bar` for S alone.
    fn maximise(&self, nesting: &Nesting, k_bar: usize, k: usize) -> Vec<Matrix> {
        let [xs, sides, pairs] = self.samples();
        let shapes = [(XS, 2), (self.psy.len() / YS, 3), (self.psy.len(), 4)];
        let [f, g_bar, g] = shapes.map(|(rows, seed)| {
            Var::from_tensor(&tensor(&(uniform(rows, k_bar + k, seed) * 0.3))).unwrap()
        });
        let mask = tensor(&Matrix::from_fn(1, k_bar + k, |_, mode| f64::from(mode < k_bar)));
        let both = |sides: &Tensor, pairs: &Tensor| {
            g_bar.index_select(sides, 0)?.broadcast_mul(&mask)?
                + g.index_select(pairs, 0)?.broadcast_mul(&(1.0 - &mask)?)?
        };
        let mut optimiser = AdamW::new(
            vec![f.clone(), g_bar.clone(), g.clone()],
            candle_nn::ParamsAdamW { weight_decay: 0.0, ..Default::default() },
        )
        .unwrap();
        for step in 0..1000 {
            optimiser.set_learning_rate(0.05 * (1.0 - f64::from(step) / 1000.0));
            let score =
                nesting.score(&f.index_select(&xs, 0).unwrap(), &both(&sides, &pairs).unwrap());
            optimiser.backward_step(&score.unwrap().neg().unwrap()).unwrap();
        }
        let every = |by: u32| {
            Tensor::from_iter((0..self.psy.len() as u32).map(|sy| sy / by), &Device::Cpu).unwrap()
        };
        let [f, g] = [f.as_tensor(), &both(&every(YS as u32), &every(1)).unwrap()]
            .map(|table| table.to_vec2::<f32>().unwrap());
        let mode = |mode: usize| {
            self.scaled(&Matrix::from_fn(XS, g.len(), |x, sy| f64::from(f[x][mode] * g[sy][mode])))
        };
        (0..k_bar + k).map(mode).collect()
    }

    /// The mean score of `batches` batches of `rows` independent samples.
    fn estimate(&self, f: &Matrix, g: &Matrix, rows: usize, batches: usize) -> f64 {
        let ([xs, _, pairs], rng) = (self.samples(), &mut StdRng::seed_from_u64(5));
        let (f, g) =
            (tensor(f).index_select(&xs, 0).unwrap(), tensor(g).index_select(&pairs, 0).unwrap());
        let score = |_| {
            let drawn = Tensor::from_iter(
                (0..rows).map(|_| rng.random_range(0..xs.elem_count() as u32)),
                &Device::Cpu,
            )
            .unwrap();
            let [f, g] = [&f, &g].map(|all| all.index_select(&drawn, 0).unwrap());
            f64::from(Nesting::plain(2).score(&f, &g).unwrap().to_scalar::<f32>().unwrap())
        };
        (0..batches).map(score).sum::<f64>() / batches as f64
    }
}

#[test]
fn equation_13_holds_in_the_mean_even_for_batches_of_four() {
    let joint = Joint::random(3);
    let (f, g) = (uniform(XS, 2, 2), uniform(3 * YS, 2, 3));
    let exact = (joint.ratio().norm_squared()
        - (joint.ratio() - joint.scaled(&(&f * g.transpose()))).norm_squared())
        / 2.0;
    for (rows, batches) in [(200_000, 1), (4, 40_000)] {
        let estimate = joint.estimate(&f, &g, rows, batches);
        assert!(
            (estimate - exact).abs() < 0.004 && exact.abs() > 0.04,
            "{estimate} is not {exact}"
        );
    }
}

#[test]
fn theorem_2_the_maximum_holds_both_components_for_any_lambda() {
    let joint = Joint::random(3);
    for lambda in [0.2, 1.0, 5.0] {
        let modes = joint.maximise(&Nesting::two_term(2, 2, lambda), 2, 2);
        let shared = &modes[0] + &modes[1];
        let own = &modes[2] + &modes[3];
        // Proposition 2: the projection on the functions of (x, s) is the Markov chain's ratio.
        assert_same(&shared, &joint.onto_side(&joint.ratio()), 0.015);
        assert_same(&shared, &Joint::new(joint.markov()).ratio(), 0.015);
        assert_same(&own, &best_of_rank(joint.conditional(), 2), 0.015);
        // Equations 18 and 23: the two are orthogonal.
        assert!(shared.dot(&own).abs() < 0.05 * shared.norm() * own.norm());
    }
}

#[test]
fn the_orthogonalised_score_orders_the_modes_under_any_positive_weights() {
    let joint = Joint::random(3);
    for nesting in [Nesting::orthogonalised(2, 2), Nesting::weighted(2, &[1.0, 3.0, 0.5])] {
        let modes = joint.maximise(&nesting, 2, 2);
        assert_same(&modes[2], &best_of_rank(joint.conditional(), 1), 0.015);
        assert_same(&(&modes[2] + &modes[3]), &best_of_rank(joint.conditional(), 2), 0.015);
    }
}

#[test]
fn remark_1_a_constant_or_independent_s_leaves_the_maximal_correlation_functions() {
    // Each x has the same count with each s, so X is independent of S.
    let mut counts = Joint::random(2).counts;
    for (x, s) in (0..XS).flat_map(|x| [(x, 0), (x, YS)]) {
        counts[(x, s + 2)] = 300.0 - counts[(x, s)] - counts[(x, s + 1)];
    }
    for joint in [Joint::random(1), Joint::new(counts)] {
        let modes = joint.maximise(&Nesting::orthogonalised(1, 1), 1, 1);
        assert!(modes[0].norm() < 0.015);
        assert_same(&modes[1], &best_of_rank(joint.ratio(), 1), 0.015);
    }
}
