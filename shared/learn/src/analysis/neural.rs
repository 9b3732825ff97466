//! `pic`, `hscore` and `cca`: fit f(X) and g(Y), then whiten both and rotate them by the SVD of
//! their cross-covariance, so that the modes come out ordered.

use std::collections::HashMap;

use candle_core::Tensor;
use rand::SeedableRng;

use super::{
    Analysis, Estimator, Question,
    functions::{self, Input},
    held_out::{HeldOut, neighbourhoods},
    pic, report,
    samples::{Samples, Variable, bits},
};
use crate::{
    Nesting, Result, Settings,
    fit::{Length, Stage, Step},
    linear::{Centred, Matrix, canonical, to_tensor},
    nn::{Activation, Dense, Pass, Rng, tensor},
    report::Folder,
    rows::Rows,
    tower::{EMBEDDING, Shape, Tower},
};

const USUAL_DIMS: usize = 6;
/// Fitting a few more modes than are asked for keeps the last from mixing with the next.
const SPARE_DIMS: usize = 2;
/// With this many samples for each input, nothing stops early. There is little to overfit, and the
/// held-out loss of a high mode is noisy enough to favour unfinished weights.
const PLENTY: f64 = 5000.0;
const ROTATION_ROWS: usize = 250_000;

/// A network over one variable.
pub(super) struct Network<'a> {
    tower: Tower,
    pub(super) of: &'a Variable,
}

impl<'a> Network<'a> {
    fn new(
        of: &'a Variable,
        outputs: usize,
        linear: bool,
        (train, settings): (&Rows, &Settings),
        rng: &mut Rng,
    ) -> Result<Self> {
        let width = settings.width / 3 * if of.schema.width() <= 16 { 1 } else { 2 };
        let shape = Shape {
            width,
            depth: if linear { 0 } else { 2 },
            bins: 0,
            filters: settings.filters / 2,
            activation: Activation::Silu,
        };
        Ok(Self { tower: Tower::new(rng, &[&of.view], train, shape, outputs)?, of })
    }

    fn forward(&self, rows: &[usize], noise: f32, rng: &mut Rng) -> candle_core::Result<Tensor> {
        let mut batch = self.of.view.batch(rows);
        // Only a set's items are dropped: noise on a category or a scalar would blur the modes.
        if self.of.view.tokens.width > self.of.schema.fields.len() {
            batch = batch.without_tokens(noise, rng);
        }
        self.tower.forward(&[&batch], &mut Pass::Infer)
    }

    pub(super) fn at(&self, rows: &[usize]) -> Result<Vec<f32>> {
        Ok(self.tower.infer(&[&self.of.view], rows)?)
    }

    /// The function whose output is this one's, less `centre`, times `by`.
    fn then(&self, centre: Vec<f32>, by: &Matrix) -> Result<Self> {
        let out = self.tower.out.then(&tensor(centre, by.nrows())?, &to_tensor(by)?)?;
        Ok(Self { tower: self.tower.with_output(out)?, of: self.of })
    }

    fn outputs(&self, span: std::ops::Range<usize>) -> Result<Self> {
        let width = self.tower.out.outputs();
        self.then(
            vec![0.0; width],
            &Matrix::identity(width, width).columns_range(span).into_owned(),
        )
    }

    /// The linear function whose outputs are its own inputs.
    fn inputs(&self) -> Result<Self> {
        let width = self.tower.out.weight.dim(0)?;
        let identity = Dense::affine(
            &tensor(vec![0.0; width], width)?,
            &to_tensor(&Matrix::identity(width, width))?,
        )?;
        Ok(Self { tower: self.tower.with_output(identity)?, of: self.of })
    }

    fn saved(&self) -> Result<(Input, Vec<u8>)> {
        let mut graph = self.of.view.graph.clone();
        let out = self.tower.export(&mut graph, &self.of.view)?;
        Ok((
            Input::Schema { schema: self.of.schema.clone() },
            graph.finish(&out, "standard", self.tower.out.outputs()),
        ))
    }
}

struct Trainer<'a> {
    samples: &'a Samples,
    settings: Settings,
    rng: Rng,
}

impl<'a> Trainer<'a> {
    fn function(&mut self, of: &'a Variable, outputs: usize, linear: bool) -> Result<Network<'a>> {
        Network::new(of, outputs, linear, (&self.samples.train, &self.settings), &mut self.rng)
    }

    /// Minimises `loss` of the functions' outputs, changing only the first `trained` of them.
    fn fit(
        &mut self,
        name: &'static str,
        functions: &[&Network<'_>],
        trained: usize,
        loss: impl Fn(&[Tensor]) -> candle_core::Result<Tensor> + Sync,
    ) -> Result<()> {
        let (train, has_images) = (
            &self.samples.train,
            functions.iter().any(|function| !function.of.view.images.is_empty()),
        );
        let (batch, length) = if has_images {
            (2, Length { epochs: 10.0, steps: (200, 1000) })
        } else {
            (4, Length { epochs: 100.0, steps: (800, 3000) })
        };
        let stage = Stage::new(
            name,
            length,
            train,
            &Settings { batch: batch * self.settings.batch, ..self.settings.clone() },
        );
        let step = |Step { size, rng, .. }: Step<'_>| {
            let rows = train.draw_independent(size, rng);
            Ok(loss(
                &functions
                    .iter()
                    .map(|function| function.forward(&rows, self.settings.dropout, rng))
                    .collect::<Result<Vec<_>, _>>()?,
            )?)
        };
        let probe = self.samples.validation.probe(&mut self.rng);
        let check = || {
            let outputs = functions.iter().map(|function| {
                Ok(tensor(function.at(&probe)?, (probe.len(), function.tower.out.outputs()))?)
            });
            Ok(f64::from(loss(&outputs.collect::<Result<Vec<_>>>()?)?.to_scalar::<f32>()?))
        };
        let weights: Vec<_> =
            functions[..trained].iter().flat_map(|function| function.tower.weights()).collect();
        let inputs: usize = functions
            .iter()
            .map(|function| function.of.schema.width() + function.of.view.vocabulary)
            .sum();
        stage
            .run(
                &weights,
                &mut self.rng,
                step,
                (train.samples() < PLENTY * inputs as f64).then_some(&check),
            )
            .map(drop)
    }
}

/// Functions whose outputs are ordered modes, and the modes' correlations on the training rows.
pub(super) struct Fitted<'a> {
    pub(super) f: Network<'a>,
    pub(super) g: Network<'a>,
    sigmas: Vec<f64>,
    /// E[g | S], which g is measured from.
    given_side: Option<Network<'a>>,
}

impl<'a> Fitted<'a> {
    fn new(
        f: Network<'a>,
        g: Network<'a>,
        given_side: Option<Network<'a>>,
        train: &Rows,
        dims: usize,
    ) -> Result<Option<Self>> {
        let (raw, rows) =
            (Self { f, g, sigmas: Vec::new(), given_side }, train.thinned(ROTATION_ROWS));
        let [f, g] = [raw.f.at(&rows.indices)?, raw.g_at(&rows.indices)?]
            .map(|values| Centred::new(&values, &rows.weights));
        let (for_f, for_g, sigmas) = canonical(&f, &g, dims);
        if sigmas.is_empty() {
            return Ok(None);
        }
        let given_side = raw
            .given_side
            .as_ref()
            .map(|mean| mean.then(vec![0.0; for_g.nrows()], &for_g))
            .transpose()?;
        Ok(Some(Self {
            f: raw.f.then(f.mean, &for_f)?,
            g: raw.g.then(g.mean, &for_g)?,
            sigmas,
            given_side,
        }))
    }

    pub(super) fn g_at(&self, rows: &[usize]) -> Result<Vec<f32>> {
        let mut values = self.g.at(rows)?;
        if let Some(mean) = &self.given_side {
            values.iter_mut().zip(mean.at(rows)?).for_each(|(value, mean)| *value -= mean);
        }
        Ok(values)
    }

    fn on(&self, rows: &Rows, strata: Vec<u32>) -> Result<HeldOut> {
        Ok(HeldOut {
            f: self.f.at(&rows.indices)?,
            g: self.g_at(&rows.indices)?,
            weights: rows.weights.clone(),
            strata,
        })
    }
}

/// Rows with the same S, or where S seldom repeats, rows that are near in what S says about X.
fn strata(samples: &Samples, markov: Option<&Fitted<'_>>) -> Result<Vec<u32>> {
    let (rows, mut seen) = (&samples.test, HashMap::new());
    let same = |&row: &usize| {
        *seen.entry(samples.side.as_ref().map(|side| bits(side.row(row)))).or_insert(row as u32)
    };
    let exact: Vec<u32> = rows.indices.iter().map(same).collect();
    let Some(markov) = markov.filter(|_| 4.0 * seen.len() as f64 > rows.samples()) else {
        return Ok(exact);
    };
    let mut points = markov.g.at(&rows.indices)?;
    points
        .iter_mut()
        .zip(markov.sigmas.iter().cycle())
        .for_each(|(value, sigma)| *value *= *sigma as f32);
    Ok(neighbourhoods(&points, rows.indices.len()))
}

pub(super) fn analyse(
    question: &Question,
    method: Estimator,
    samples: &Samples,
    settings: &Settings,
    folder: Option<&Folder>,
) -> Result<Analysis> {
    let (train, linear) = (&samples.train, method == Estimator::Cca);
    let [xs, ys, sides] = [Some(&samples.x), Some(&samples.y), samples.side.as_ref()]
        .map(|of| of.map_or(1, |of| of.states(train)));
    let rank = if ys > sidewire_data::limits::K { xs - 1 } else { (xs - 1).min(ys - sides) };
    let dims = question.dims_within(rank, USUAL_DIMS)?;
    let (outputs, k_bar) = (
        (dims + SPARE_DIMS).min(rank).max(1),
        samples.side.as_ref().map_or(0, |_| settings.k_bar.unwrap_or((sides - 1).min(16))),
    );
    let mut trainer =
        Trainer { samples, settings: settings.clone(), rng: Rng::seed_from_u64(settings.seed) };
    let (f, g) = (
        trainer.function(&samples.x, k_bar + outputs, linear)?,
        trainer.function(&samples.y, outputs, linear)?,
    );

    let nesting = Nesting::orthogonalised(k_bar, outputs);
    let (fitted, markov) = match (method, samples.side.as_ref().filter(|_| k_bar > 0)) {
        (Estimator::Hscore, Some(side)) => {
            let (g_bar, mean) =
                (trainer.function(side, k_bar, false)?, trainer.function(side, outputs, false)?);
            trainer.fit("nested H-score", &[&f, &g_bar, &g], 3, |out| {
                nesting.score(&out[0], &Tensor::cat(&out[1..], 1)?)?.neg()
            })?;
            trainer.fit("E[g | S]", &[&mean, &g], 1, |out| {
                (&out[0] - out[1].detach())?.sqr()?.mean_all()
            })?;
            (
                Fitted::new(f.outputs(k_bar..k_bar + outputs)?, g, Some(mean), train, dims)?,
                Fitted::new(f.outputs(0..k_bar)?, g_bar, None, train, k_bar)?,
            )
        }
        (Estimator::Hscore, None) => {
            trainer.fit("nested H-score", &[&f, &g], 2, |out| {
                nesting.score(&out[0], &out[1])?.neg()
            })?;
            (Fitted::new(f, g, None, train, dims)?, None)
        }
        _ => {
            // Linear functions need no training, unless there are more categories than an embedding spans.
            if !linear || [&f, &g].iter().any(|function| function.of.view.vocabulary > EMBEDDING) {
                trainer.fit("principal inertia components", &[&f, &g], 2, |out| {
                    pic::loss(&out[0], &out[1])
                })?;
            }
            let (f, g) = if linear { (f.inputs()?, g.inputs()?) } else { (f, g) };
            (Fitted::new(f, g, None, train, dims)?, None)
        }
    };
    question.dims_within(fitted.as_ref().map_or(0, |fitted| fitted.sigmas.len()), 0)?;
    let fitted = fitted.ok_or_else(|| {
        crate::Error::data(
            question.data.display(),
            "X or Y is constant once S is known, so there is nothing to analyse",
        )
    })?;
    let held = fitted.on(&samples.test, strata(samples, markov.as_ref())?)?;
    let mut analysis = Analysis::new(method, train.total(), fitted.sigmas.clone(), None);
    (analysis.test_correlations, analysis.p_values) =
        (held.correlations(), held.p_values(&mut trainer.rng));
    if let Some(markov) = markov {
        analysis.markov_test_correlations = markov.on(&samples.test, Vec::new())?.correlations();
        analysis.markov_correlations = markov.sigmas;
    }
    if let Some(folder) = folder {
        functions::save(folder, &analysis.correlations, [fitted.f.saved()?, fitted.g.saved()?])?;
        report::of_samples(folder, question, &analysis, samples, &fitted)?;
    }
    Ok(analysis)
}
