//! f-bar(X), g-bar(S), f(X) and g(S,Y), by the orthogonalised nested H-score.

use candle_core::{Tensor, Var};
use sidewire_model::Kind;

use crate::{
    data::Rows,
    error::Result,
    extractors::{Batch, Tower, in_chunks},
    hscore::Nesting,
    layers::{Bag, Dense, Pass, Rng, tensor, values},
    linear::{Centred, Matrix, Spread, canonical, correlations, spreads, to_tensor},
    stages::{
        classifier::Classifier,
        descent::{Check, Length, Stage, Step},
        halves::Spectrum,
        study::{Stream, Study},
    },
};

/// g(s, y) = W (h(s) * e(y)), whose size does not grow with the product of k and the classes.
pub(super) const FACTORS: usize = 96;
pub(in crate::stages) const LENGTH: Length = Length::new(60.0, 900..=3000).costing(60);
pub(in crate::stages) const LAST_STEPS: Length = Length::new(10.0, 200..=600).costing(60);
/// The score's estimate is noisy, so its batches are this many times the usual.
const BATCHES: usize = 4;
const MEASURED_ROWS: usize = 100_000;
const MEASURED_HELD_OUT_ROWS: usize = 50_000;
const MOST_K_BAR: usize = 32;

pub(crate) struct PaperModes {
    pub(super) k_bar: usize,
    k: usize,
    /// X to [f-bar, f].
    x: Tower,
    /// S to [g-bar, h - 1].
    pub(super) side: Tower,
    /// e(y).
    label: Bag,
    /// W.
    pub(super) mix: Dense,
}

/// The k features of each side, for some rows.
struct Features {
    f: Vec<f32>,
    /// Centred given S.
    g: Vec<f32>,
}

/// The maps of f and of g that give the score's exact maximum within their spans. Where two sigmas
/// are close, the gradient that parts their modes is below a batch's noise.
struct Alignment {
    f_mean: Vec<f32>,
    for_f: Matrix,
    for_g: Matrix,
}

/// The most that the rank of the dependence between X and S can be.
fn side_rank(study: &Study) -> usize {
    let states = study.data.side.raw.fields.iter().map(|field| match field.kind {
        Kind::Category { .. } => field.tokens().len(),
        _ => usize::MAX,
    });
    states.fold(1, usize::saturating_mul) - 1
}

fn stage(study: &Study, name: &'static str, length: Length) -> Stage {
    let usual = study.stage(name, length).gentle();
    Stage { batch: BATCHES * usual.batch, ..usual }
}

impl PaperModes {
    pub(crate) fn train(study: &Study) -> Result<Self> {
        let rng = &mut study.rng(Stream::HScore);
        let k = study.settings.k;
        let k_bar = study.settings.k_bar.unwrap_or_else(|| side_rank(study).min(MOST_K_BAR));
        let shape = study.regularisation.shape;
        let modes = Self {
            k_bar,
            k,
            x: Tower::new(rng, &[study.x()], study.train(), shape, k_bar + k)?,
            side: Tower::new(
                rng,
                &[&study.side],
                study.train(),
                shape.no_deeper_than(2),
                k_bar + FACTORS,
            )?,
            label: Bag::new(rng, study.outputs(), FACTORS, 0.5)?,
            mix: Dense::linear(rng, FACTORS, k)?,
        };
        let probe = study.data.split.held_out.probe(rng);
        let check = || Ok(modes.loss(study, &probe, None)?.to_scalar::<f32>()?.into());
        modes.fit(
            study,
            stage(study, "nested H-score", LENGTH),
            study.train(),
            rng,
            Some(&check),
        )?;
        Ok(modes)
    }

    /// Goes on briefly with the held-out rows included, if the split allows it, and then aligns.
    pub(crate) fn finish(&mut self, study: &Study, discriminator: &Classifier) -> Result<Spectrum> {
        // The held-out figures are for modes that are aligned too, on the training rows alone.
        let Alignment { for_f, for_g, .. } = self.alignment(study, discriminator, study.train())?;
        let held_out = study.data.split.held_out.thinned(MEASURED_HELD_OUT_ROWS);
        let Features { f, g } = self.features(study, discriminator, &held_out)?;
        let turned = |features, by| {
            values(&tensor(features, (held_out.indices.len(), self.k))?.matmul(&to_tensor(by)?)?)
        };
        let correlations =
            correlations(&turned(f, &for_f)?, &turned(g, &for_g)?, &held_out.weights);

        if let Some(all) = &study.data.split.all {
            let rng = &mut study.rng(Stream::HScoreLastSteps);
            self.fit(study, stage(study, "H-score, on all rows", LAST_STEPS), all, rng, None)?;
        }
        let rows = study.data.split.all.as_ref().unwrap_or(study.train()).thinned(MEASURED_ROWS);
        self.align(self.alignment(study, discriminator, &rows)?)?;

        let Features { f, g } = self.features(study, discriminator, &rows)?;
        let both = spreads(&f, &rows.weights).into_iter().zip(spreads(&g, &rows.weights));
        let training_sigmas = both.map(|(f, g)| f.deviation * g.deviation).collect();
        Ok(Spectrum { correlations, training_sigmas, ..Spectrum::default() })
    }

    fn alignment(
        &self,
        study: &Study,
        discriminator: &Classifier,
        rows: &Rows,
    ) -> Result<Alignment> {
        let rows = rows.thinned(MEASURED_ROWS);
        let Features { f, g } = self.features(study, discriminator, &rows)?;
        let [f, g] = [f, g].map(|values| Centred::new(&values, &rows.weights));
        let found = canonical(&f, &g, self.k);
        let scaled = |rotation: &Matrix| {
            let scaled =
                rotation.map_with_location(|_, mode, value| value * found.sigmas[mode].sqrt());
            scaled.resize(self.k, self.k, 0.0)
        };
        Ok(Alignment { f_mean: f.mean, for_f: scaled(&found.for_f), for_g: scaled(&found.for_g) })
    }

    fn align(&mut self, Alignment { f_mean, for_f, for_g }: Alignment) -> Result<()> {
        let Self { k_bar, k, .. } = *self;
        let mut by = Matrix::identity(k_bar + k, k_bar + k);
        by.view_mut((k_bar, k_bar), (k, k)).copy_from(&for_f);
        let centre = tensor([vec![0.0; k_bar], f_mean].concat(), k_bar + k)?;
        self.x.out = self.x.out.then(&centre, &to_tensor(&by)?)?;
        self.mix = self.mix.then(&tensor(vec![0.0; k], k)?, &to_tensor(&for_g)?)?;
        Ok(())
    }

    fn fit(
        &self,
        study: &Study,
        stage: Stage,
        rows: &Rows,
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<()> {
        let loss = |Step { size, rng, .. }: Step<'_>| {
            self.loss(study, &rows.draw_independent(size, rng), Some(rng))
        };
        stage.run(&self.weights(), rng, loss, check).map(drop)
    }

    fn weights(&self) -> Vec<Var> {
        [self.x.weights(), self.side.weights(), vec![self.label.table.clone()], self.mix.weights()]
            .concat()
    }

    /// There is no dropout: the score is quartic, and dropout's variance would shrink every feature.
    fn loss(&self, study: &Study, drawn: &[usize], mut noise: Option<&mut Rng>) -> Result<Tensor> {
        // A table of counts has few rows, each drawn many times, so each is computed once.
        let mut rows = drawn.to_vec();
        rows.sort_unstable();
        rows.dedup();
        let [x, side] = [study.x(), &study.side].map(|view| match &mut noise {
            Some(rng) => view.batch(&rows).noisy(study.regularisation.noise, rng),
            None => view.batch(&rows),
        });
        let f = self.x.forward(&[&x], &mut Pass::Infer)?;
        let g = self.g(&side, study.data.rows.labels_of(&rows))?;

        let places = drawn.iter().map(|row| rows.partition_point(|other| other < row) as u32);
        let places = Tensor::from_iter(places, f.device())?;
        let nesting = Nesting::orthogonalised(self.k_bar, self.k);
        Ok(nesting.score(&f.index_select(&places, 0)?, &g.index_select(&places, 0)?)?.neg()?)
    }

    /// h(s), from the output of the tower on S.
    fn factors(&self, outputs: &Tensor) -> candle_core::Result<Tensor> {
        outputs.narrow(1, self.k_bar, FACTORS)? + 1.0
    }

    /// e(y) for every y.
    pub(super) fn label_factors(&self) -> candle_core::Result<Tensor> {
        self.label.table.narrow(0, 1, self.label.table.dim(0)? - 1)
    }

    /// [g-bar(s), g(s, y)] for each row.
    fn g(&self, side: &Batch, labels: Vec<u32>) -> candle_core::Result<Tensor> {
        let outputs = self.side.forward(&[side], &mut Pass::Infer)?;
        let label = self.label.forward(labels.into_iter().map(|label| label + 1).collect(), 1)?;
        let g = self.mix.forward(&(self.factors(&outputs)? * label)?, &mut Pass::Infer)?;
        if self.k_bar == 0 {
            Ok(g)
        } else {
            Tensor::cat(&[outputs.narrow(1, 0, self.k_bar)?, g], 1)
        }
    }

    fn features(&self, study: &Study, discriminator: &Classifier, rows: &Rows) -> Result<Features> {
        let g = in_chunks(&rows.indices, |rows| {
            let side = study.side.batch(rows);
            let residuals = discriminator.residuals(study, &side, rows)?;
            let label =
                tensor(residuals, (rows.len(), study.outputs()))?.matmul(&self.label_factors()?)?;
            let factors = self.factors(&self.side.forward(&[&side], &mut Pass::Infer)?)?;
            (factors * label)?.matmul(&self.mix.weight)
        })?;
        Ok(Features { f: self.plain_f()?.infer(&[study.x()], &rows.indices)?, g })
    }

    fn plain_f(&self) -> Result<Tower> {
        self.f(&vec![Spread { mean: 0.0, deviation: 1.0 }; self.k])
    }

    /// A copy of f without f-bar, with each feature standardised by its entry in `by`.
    pub(super) fn f(&self, by: &[Spread]) -> Result<Tower> {
        let width = self.k_bar + self.k;
        let mut centres = vec![0.0; width];
        let mut matrix = vec![0.0; width * self.k];
        for (feature, Spread { mean, deviation }) in by.iter().enumerate() {
            centres[self.k_bar + feature] = *mean as f32;
            matrix[(self.k_bar + feature) * self.k + feature] = deviation.max(1e-6).recip() as f32;
        }
        let out = self.x.out.then(&tensor(centres, width)?, &tensor(matrix, (width, self.k))?)?;
        Ok(self.x.with_output(out)?)
    }

    /// The mean and deviation of each feature on training rows.
    pub(super) fn spreads(&self, study: &Study) -> Result<Vec<Spread>> {
        let train = study.train().thinned(MEASURED_ROWS);
        Ok(spreads(&self.plain_f()?.infer(&[study.x()], &train.indices)?, &train.weights))
    }
}
