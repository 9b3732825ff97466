//! The H-score stage: f-bar(X), g-bar(S), f(X) and g(S,Y) by the orthogonalised nested H-score.

use candle_core::{Tensor, Var};

use crate::{
    Nesting, Result,
    fit::{Check, Stage, Step},
    front::Batch,
    linear::{Centred, Matrix, canonical, to_tensor},
    nn::{Bag, Dense, Pass, Rng, softmax, tensor, values},
    onnx::{Builder, Wire},
    rows::Rows,
    study::Study,
    tower::{Shape, Tower, in_chunks},
};

/// g(s, y) = W (h(s) * e(y)), whose size does not grow with the product of k and the classes.
const FACTORS: usize = 96;

/// The weighted mean and deviation of each column.
pub(crate) fn moments(values: &[f32], weights: &[f64]) -> Vec<(f64, f64)> {
    let (width, total) = (values.len() / weights.len(), weights.iter().sum::<f64>());
    let mean = |term: &dyn Fn(&[f32]) -> f64| {
        values.chunks(width).zip(weights).map(|(row, w)| w * term(row)).sum::<f64>() / total
    };
    let column = |at: usize| {
        let centre = mean(&|row| row[at].into());
        (centre, mean(&|row| (f64::from(row[at]) - centre).powi(2)).sqrt())
    };
    (0..width).map(column).collect()
}

/// The weighted correlation of each column of `f` with the same column of `g`; 0 if either is constant.
pub(crate) fn correlations(f: &[f32], g: &[f32], weights: &[f64]) -> Vec<f64> {
    let products: Vec<f32> = f.iter().zip(g).map(|(f, g)| f * g).collect();
    let columns =
        moments(f, weights).into_iter().zip(moments(g, weights)).zip(moments(&products, weights));
    columns
        .map(|((f, g), product)| {
            if f.1 * g.1 > 1e-12 {
                ((product.0 - f.0 * g.0) / (f.1 * g.1)).clamp(-1.0, 1.0)
            } else {
                0.0
            }
        })
        .collect()
}

/// The rows that were drawn, once each, and the place among them of each draw.
fn distinct(drawn: &[usize]) -> (Vec<usize>, Vec<u32>) {
    let mut rows = drawn.to_vec();
    rows.sort_unstable();
    rows.dedup();
    let places = drawn.iter().map(|row| rows.partition_point(|other| other < row) as u32).collect();
    (rows, places)
}

pub(crate) struct Modes {
    k_bar: usize,
    k: usize,
    /// X to [f-bar, f].
    x: Tower,
    /// S to [g-bar, h].
    side: Tower,
    /// e(y).
    label: Bag,
    /// W.
    mix: Dense,
    /// corr(f, g) on held-out rows.
    pub(crate) correlations: Vec<f64>,
    /// std(f) std(g) on training rows.
    pub(crate) sigmas: Vec<f64>,
}

impl Modes {
    pub(crate) fn train(study: &Study, stage: Stage, rng: &mut Rng) -> Result<Self> {
        let Study { labels, x, side, style, .. } = study;
        let (k, k_bar) =
            (labels.settings.k, labels.settings.k_bar.unwrap_or_else(|| study.side_rank()));
        let side_shape = Shape { depth: style.shape.depth.min(2), ..style.shape };
        let mut modes = Self {
            k_bar,
            k,
            x: Tower::new(rng, &[x], &labels.train, style.shape, k_bar + k)?,
            side: Tower::new(rng, &[side], &labels.train, side_shape, k_bar + FACTORS)?,
            label: Bag::new(rng, labels.classes, FACTORS, 0.5)?,
            mix: Dense::linear(rng, FACTORS, k)?,
            correlations: Vec::new(),
            sigmas: Vec::new(),
        };
        let probe = study.data.held_out.probe(rng);
        let check = || Ok(modes.loss(study, &probe, None)?.to_scalar::<f32>()?.into());
        modes.fit(study, (stage, &labels.train), rng, Some(&check))?;

        let held = study.data.held_out.thinned(50_000);
        let (f, g) = modes.features(study, &held)?;
        modes.correlations = correlations(&f, &g, &held.weights);
        modes.sigmas = modes.sigmas_on(study, &labels.train)?;
        Ok(modes)
    }

    /// Goes on briefly with the held-out rows included, if the study allows it, and then aligns.
    pub(crate) fn finish(mut self, study: &Study) -> Result<Self> {
        // The held-out figures are for modes that are aligned too, on the training rows alone.
        let (_, [for_f, for_g]) = self.alignment(study, &study.labels.train)?;
        let held = study.data.held_out.thinned(50_000);
        let (f, g) = self.features(study, &held)?;
        let turned = |features, by| {
            values(&tensor(features, (held.indices.len(), self.k))?.matmul(&to_tensor(by)?)?)
        };
        self.correlations = correlations(&turned(f, &for_f)?, &turned(g, &for_g)?, &held.weights);

        let all = study.all_rows();
        if let Some(all) = &all {
            let stage = study.labels.stage("H-score, on all rows", 10.0, (200, 600)).gentle();
            self.fit(
                study,
                (Stage { batch: 4 * stage.batch, ..stage }, all),
                &mut study.rng(8),
                None,
            )?;
        }
        self.align(study, all.as_ref().unwrap_or(&study.labels.train))?;
        Ok(self)
    }

    /// The mean of f, and the maps of f and of g that give the score's exact maximum within their
    /// spans. Where two sigmas are close, the gradient that parts their modes is below a batch's noise.
    fn alignment(&self, study: &Study, rows: &Rows) -> Result<(Vec<f32>, [Matrix; 2])> {
        let rows = rows.thinned(100_000);
        let (f, g) = self.features(study, &rows)?;
        let [f, g] = [f, g].map(|values| Centred::new(&values, &rows.weights));
        let (for_f, for_g, sigmas) = canonical(&f, &g, self.k);
        let scaled = |rotation: Matrix| {
            rotation
                .map_with_location(|_, mode, value| value * sigmas[mode].sqrt())
                .resize(self.k, self.k, 0.0)
        };
        Ok((f.mean, [for_f, for_g].map(scaled)))
    }

    fn align(&mut self, study: &Study, rows: &Rows) -> Result<()> {
        let (k_bar, k, (mean, [for_f, for_g])) = (self.k_bar, self.k, self.alignment(study, rows)?);
        let mut by = Matrix::identity(k_bar + k, k_bar + k);
        by.view_mut((k_bar, k_bar), (k, k)).copy_from(&for_f);
        self.x.out = self
            .x
            .out
            .then(&tensor([vec![0.0; k_bar], mean].concat(), k_bar + k)?, &to_tensor(&by)?)?;
        self.mix = self.mix.then(&tensor(vec![0.0; k], k)?, &to_tensor(&for_g)?)?;
        self.sigmas = self.sigmas_on(study, rows)?;
        Ok(())
    }

    fn fit(
        &self,
        study: &Study,
        (stage, rows): (Stage, &Rows),
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<f64> {
        let loss = |Step { size, rng, .. }: Step<'_>| {
            self.loss(study, &rows.draw_independent(size, rng), Some(rng))
        };
        stage.run(&self.weights(), rng, loss, check)
    }

    /// There is no dropout: the score is quartic, and dropout's variance would shrink every feature.
    fn loss(&self, study: &Study, drawn: &[usize], mut noise: Option<&mut Rng>) -> Result<Tensor> {
        // A table of counts has few rows, each drawn many times.
        let (rows, places) = distinct(drawn);
        let [x, side] = [&study.x, &study.side].map(|view| match &mut noise {
            Some(rng) => view.batch(&rows).noisy(study.style.noise, rng),
            None => view.batch(&rows),
        });
        let classes = rows.iter().map(|&row| study.labels.labels[row]).collect();
        let (f, g) = (self.x.forward(&[&x], &mut Pass::Infer)?, self.g(&side, classes)?);
        let (places, nesting) =
            (Tensor::new(places, f.device())?, Nesting::orthogonalised(self.k_bar, self.k));
        Ok(nesting.score(&f.index_select(&places, 0)?, &g.index_select(&places, 0)?)?.neg()?)
    }

    fn sigmas_on(&self, study: &Study, rows: &Rows) -> Result<Vec<f64>> {
        let rows = rows.thinned(100_000);
        let (f, g) = self.features(study, &rows)?;
        let deviations = moments(&f, &rows.weights).into_iter().zip(moments(&g, &rows.weights));
        Ok(deviations.map(|(f, g)| f.1 * g.1).collect())
    }

    pub(crate) fn weights(&self) -> Vec<Var> {
        [self.x.weights(), self.side.weights(), vec![self.label.table.clone()], self.mix.weights()]
            .concat()
    }

    /// [g-bar(s), g(s, y)] for each row.
    fn g(&self, side: &Batch, classes: Vec<u32>) -> candle_core::Result<Tensor> {
        let out = self.side.forward(&[side], &mut Pass::Infer)?;
        let label = self.label.forward(classes.into_iter().map(|class| class + 1).collect(), 1)?;
        let g = self
            .mix
            .forward(&((out.narrow(1, self.k_bar, FACTORS)? + 1.0)? * label)?, &mut Pass::Infer)?;
        if self.k_bar == 0 { Ok(g) } else { Tensor::cat(&[out.narrow(1, 0, self.k_bar)?, g], 1) }
    }

    /// f(x), and g(s, y) centred given S by P(y|s).
    fn features(&self, study: &Study, rows: &Rows) -> Result<(Vec<f32>, Vec<f32>)> {
        let f = self.f(&vec![(0.0, 1.0); self.k])?.infer(&[&study.x], &rows.indices)?;
        let g = in_chunks(&rows.indices, |rows| {
            let (side, classes) = (study.side.batch(rows), study.labels.classes);
            let logits =
                (study.prior.forward(&[&side], &mut Pass::Infer)? * f64::from(study.prior_weight))?;
            let surprise = tensor(study.labels.one_hot(rows), (rows.len(), classes))?
                - tensor(softmax(values(&logits)?, classes), (rows.len(), classes))?;
            let label = surprise?.matmul(&self.label.table.narrow(0, 1, classes)?)?;
            let h =
                (self.side.forward(&[&side], &mut Pass::Infer)?.narrow(1, self.k_bar, FACTORS)?
                    + 1.0)?;
            (h * label)?.matmul(&self.mix.weight)
        })?;
        Ok((f, g))
    }

    /// A copy of f without f-bar. Feature i is (f - centre) / scale for the i-th pair.
    pub(crate) fn f(&self, scales: &[(f64, f64)]) -> Result<Tower> {
        let width = self.k_bar + self.k;
        let (mut centres, mut matrix) = (vec![0.0; width], vec![0.0; width * self.k]);
        for (feature, &(centre, scale)) in scales.iter().enumerate() {
            centres[self.k_bar + feature] = centre as f32;
            matrix[(self.k_bar + feature) * self.k + feature] = scale.max(1e-6).recip() as f32;
        }
        Ok(self.x.with_output(
            self.x.out.then(&tensor(centres, width)?, &tensor(matrix, (width, self.k))?)?,
        )?)
    }

    /// The mean and deviation of each feature on training rows.
    pub(crate) fn spread(&self, study: &Study) -> Result<Vec<(f64, f64)>> {
        let train = study.labels.train.thinned(100_000);
        Ok(moments(
            &self.f(&vec![(0.0, 1.0); self.k])?.infer(&[&study.x], &train.indices)?,
            &train.weights,
        ))
    }

    /// g(s, y) for every y, as batch x classes x k, up to a term that is the same for every y.
    pub(crate) fn export_g(&self, graph: &mut Builder, study: &Study) -> Result<Wire> {
        let out = self.side.export(graph, &study.side)?;
        let h = graph.columns(&out, self.k_bar..self.k_bar + FACTORS);
        let h = graph.by("Add", &h, &[1.0]);
        let h = graph.reshape(&h, &[1, FACTORS]);
        let labels = graph.tensor(&self.label.table.narrow(0, 1, study.labels.classes)?)?;
        let (factors, mix) = (graph.op("Mul", &[&h, &labels]), graph.tensor(&self.mix.weight)?);
        Ok(graph.op("MatMul", &[&factors, &mix]))
    }
}
