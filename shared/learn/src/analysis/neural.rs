//! The fitted methods: find f(X) and g(Y), then whiten both and rotate them by the SVD of their
//! cross-covariance, so that the modes come out ordered.

use std::collections::HashMap;

use candle_core::Tensor;
use rand::SeedableRng;

use super::{
    Analysis, Question, Technique,
    fitted::Fitted,
    functions,
    held_out::neighbourhoods,
    kernel::{self, KernelFunction},
    mapping::Mapping,
    pic, report,
    variables::{Variable, Variables, bits},
};
use crate::{
    error::{Error, Result},
    export::Activation,
    extractors::{EMBEDDING, SUMMARY, Shape, Tower},
    hscore::Nesting,
    layers::{Pass, Rng, tensor},
    report::Folder,
    settings::Settings,
    stages::{Length, Stage, Step},
};

const USUAL_DIMS: usize = 6;
/// Fitting a few more modes than are asked for keeps the last from mixing with the next.
const SPARE_DIMS: usize = 2;
/// With this many samples for each input, nothing stops early. There is little to overfit, and the
/// held-out loss of a high mode is noisy enough to favour unfinished weights.
const PLENTY: f64 = 5000.0;
/// The hidden layers of a network.
const DEPTH: usize = 2;

/// A network over one variable, in training.
struct Learner<'a> {
    tower: Tower,
    of: &'a Variable,
}

impl<'a> Learner<'a> {
    fn forward(&self, rows: &[usize], noise: f32, rng: &mut Rng) -> candle_core::Result<Tensor> {
        let mut batch = self.of.view.batch(rows);
        // Only a set's items are dropped: noise on a category or a scalar would blur the modes.
        if self.of.view.tokens.width > self.of.schema.fields.len() {
            batch = batch.without_tokens(noise, rng);
        }
        self.tower.forward(&[&batch], &mut Pass::Infer)
    }

    fn infer(&self, rows: &[usize]) -> candle_core::Result<Tensor> {
        tensor(self.tower.infer(&[&self.of.view], rows)?, (rows.len(), self.tower.out.outputs()))
    }

    fn into_mapping(self) -> Mapping<'a> {
        Mapping::network(self.of, self.tower)
    }
}

/// What X says about Y, and what it shares with S.
struct Found<'a> {
    /// There is none if X or Y is constant.
    modes: Option<Fitted<'a>>,
    markov: Option<Fitted<'a>>,
}

struct Trainer<'a> {
    variables: &'a Variables,
    settings: Settings,
    rng: Rng,
    /// The modes to find, and to fit.
    dims: usize,
    outputs: usize,
}

impl<'a> Trainer<'a> {
    /// With `depth` 0 it is linear.
    fn learner(&mut self, of: &'a Variable, outputs: usize, depth: usize) -> Result<Learner<'a>> {
        let width = self.settings.width / 3 * if of.schema.width() <= 16 { 1 } else { 2 };
        let filters = self.settings.filters / 2;
        let shape = Shape {
            width,
            depth,
            bins: 0,
            filters,
            embedding: EMBEDDING,
            summary: SUMMARY,
            activation: Activation::Silu,
        };
        let tower = Tower::new(&mut self.rng, &[&of.view], &self.variables.train, shape, outputs)?;
        Ok(Learner { tower, of })
    }

    /// Minimises `loss` of the learners' outputs, changing only the first `trained` of them.
    fn fit(
        &mut self,
        name: &'static str,
        learners: &[&Learner<'_>],
        trained: usize,
        loss: impl Fn(&[Tensor]) -> candle_core::Result<Tensor> + Sync,
    ) -> Result<()> {
        let train = &self.variables.train;
        let has_images = learners.iter().any(|learner| !learner.of.view.images.is_empty());
        let batch = self.settings.batch * if has_images { 2 } else { 4 };
        let length =
            if has_images { Length::new(10.0, 200..=1000) } else { Length::new(100.0, 800..=3000) };
        let stage = Stage::new(name, length, train, &Settings { batch, ..self.settings.clone() });

        let step = |Step { size, rng, .. }: Step<'_>| {
            let rows = train.draw_independent(size, rng);
            let outputs =
                learners.iter().map(|learner| learner.forward(&rows, self.settings.dropout, rng));
            Ok(loss(&outputs.collect::<Result<Vec<_>, _>>()?)?)
        };
        let probe = self.variables.validation.probe(&mut self.rng);
        let check = || {
            let outputs = learners.iter().map(|learner| learner.infer(&probe));
            Ok(f64::from(loss(&outputs.collect::<Result<Vec<_>, _>>()?)?.to_scalar::<f32>()?))
        };

        let inputs =
            learners.iter().map(|learner| learner.of.schema.width() + learner.of.view.vocabulary);
        let may_overfit = train.samples() < PLENTY * inputs.sum::<usize>() as f64;
        let weights: Vec<_> =
            learners[..trained].iter().flat_map(|learner| learner.tower.weights()).collect();
        stage.run(&weights, &mut self.rng, step, may_overfit.then_some(&check)).map(drop)
    }

    fn order(&self, f: Mapping<'a>, g: Mapping<'a>) -> Result<Found<'a>> {
        Ok(Found {
            modes: Fitted::new(f, g, None, &self.variables.train, self.dims)?,
            markov: None,
        })
    }

    fn by_h_score(&mut self) -> Result<Found<'a>> {
        let f = self.learner(&self.variables.x, self.outputs, DEPTH)?;
        let g = self.learner(&self.variables.y, self.outputs, DEPTH)?;
        let nesting = Nesting::orthogonalised(0, self.outputs);
        self.fit("nested H-score", &[&f, &g], 2, |out| nesting.score(&out[0], &out[1])?.neg())?;
        self.order(f.into_mapping(), g.into_mapping())
    }

    fn by_h_score_given(&mut self, side: &'a Variable, k_bar: usize) -> Result<Found<'a>> {
        let Self { variables, dims, outputs, .. } = *self;
        let f = self.learner(&variables.x, k_bar + outputs, DEPTH)?;
        let g = self.learner(&variables.y, outputs, DEPTH)?;
        let g_bar = self.learner(side, k_bar, DEPTH)?;
        let mean = self.learner(side, outputs, DEPTH)?;
        let nesting = Nesting::orthogonalised(k_bar, outputs);
        self.fit("nested H-score", &[&f, &g_bar, &g], 3, |out| {
            nesting.score(&out[0], &Tensor::cat(&out[1..], 1)?)?.neg()
        })?;
        self.fit("E[g | S]", &[&mean, &g], 1, |out| {
            (&out[0] - out[1].detach())?.sqr()?.mean_all()
        })?;

        let [f, g, g_bar, mean] = [f, g, g_bar, mean].map(Learner::into_mapping);
        Ok(Found {
            modes: Fitted::new(
                f.outputs(k_bar..k_bar + outputs)?,
                g,
                Some(mean),
                &variables.train,
                dims,
            )?,
            markov: Fitted::new(f.outputs(0..k_bar)?, g_bar, None, &variables.train, k_bar)?,
        })
    }

    fn by_principal_inertia(&mut self, depth: usize) -> Result<Found<'a>> {
        let f = self.learner(&self.variables.x, self.outputs, depth)?;
        let g = self.learner(&self.variables.y, self.outputs, depth)?;
        // Linear functions need no training, unless there are more categories than an embedding spans.
        if depth > 0 || [&f, &g].iter().any(|learner| learner.of.view.vocabulary > EMBEDDING) {
            self.fit("principal inertia components", &[&f, &g], 2, |out| {
                pic::loss(&out[0], &out[1])
            })?;
        }
        let [f, g] = [f, g].map(Learner::into_mapping);
        if depth == 0 { self.order(f.features()?, g.features()?) } else { self.order(f, g) }
    }

    fn by_kernel(&mut self) -> Result<Found<'a>> {
        let [f, g] = kernel::fit(self.variables, self.dims, &mut self.rng)?;
        let mapping = |of, KernelFunction { kernel, out }| Mapping::kernel(of, kernel, out);
        self.order(mapping(&self.variables.x, f), mapping(&self.variables.y, g))
    }
}

/// Rows with the same S, or where S seldom repeats, rows that are near in what S says about X.
fn strata(variables: &Variables, markov: Option<&Fitted<'_>>) -> Result<Vec<u32>> {
    let rows = &variables.test;
    let mut seen = HashMap::new();
    let same = |&row: &usize| {
        *seen.entry(variables.side.as_ref().map(|side| bits(side.row(row)))).or_insert(row as u32)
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
    method: Technique,
    variables: &Variables,
    settings: &Settings,
    folder: Option<&Folder>,
) -> Result<Analysis> {
    let train = &variables.train;
    let [xs, ys, sides] = [Some(&variables.x), Some(&variables.y), variables.side.as_ref()]
        .map(|of| of.map_or(1, |of| of.states(train)));
    let rank = if ys > sidewire_data::limits::K { xs - 1 } else { (xs - 1).min(ys - sides) };
    let dims = question.dims_within(rank, USUAL_DIMS)?;
    let outputs = (dims + SPARE_DIMS).min(rank).max(1);
    let rng = Rng::seed_from_u64(settings.seed);
    let mut trainer = Trainer { variables, settings: settings.clone(), rng, dims, outputs };

    let k_bar = settings.k_bar.unwrap_or((sides - 1).min(16));
    let Found { modes, markov } = match (method, variables.side.as_ref().filter(|_| k_bar > 0)) {
        (Technique::Hscore, Some(side)) => trainer.by_h_score_given(side, k_bar)?,
        (Technique::Hscore, None) => trainer.by_h_score()?,
        (Technique::Kcca, _) => trainer.by_kernel()?,
        (Technique::Cca, _) => trainer.by_principal_inertia(0)?,
        _ => trainer.by_principal_inertia(DEPTH)?,
    };
    question.dims_within(modes.as_ref().map_or(0, |fitted| fitted.sigmas.len()), 0)?;
    let Some(fitted) = modes else {
        let cause = "X or Y is constant once S is known, so there is nothing to analyse";
        return Err(Error::data(question.data.display(), cause));
    };

    let held = fitted.on(&variables.test, strata(variables, markov.as_ref())?)?;
    let mut analysis =
        Analysis::new(method.estimator(), train.total(), fitted.sigmas.clone(), None);
    analysis.test_correlations = held.correlations();
    analysis.p_values = held.p_values(&mut trainer.rng);
    if let Some(markov) = markov {
        analysis.markov_test_correlations = markov.on(&variables.test, Vec::new())?.correlations();
        analysis.markov_correlations = markov.sigmas;
    }
    if let Some(folder) = folder {
        functions::save(folder, &analysis.correlations, [fitted.f.saved()?, fitted.g.saved()?])?;
        report::of_samples(folder, question, &analysis, variables, &fitted)?;
    }
    Ok(analysis)
}
