//! Plain classifiers: the discriminator P(Y|S), the teacher's parts, and the choice of
//! regularisation.

use candle_core::Tensor;

use crate::{
    Result, Settings,
    blend::Truth,
    fit::{Check, Length, Stage, Step},
    front::{Batch, Block, View},
    nn::{Activation, ConvNet, Dense, Pass, Rng, cross_entropy},
    rows::Rows,
    task::Encoded,
    tower::{Shape, Tower, in_chunks},
};

/// How networks are sized and regularised on one data set.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Style {
    pub(crate) shape: Shape,
    pub(crate) noise: f32,
    pub(crate) variation: f32,
    pub(crate) dropout: f32,
}

impl Style {
    /// Rows of `view` as a classifier trains on them.
    pub(crate) fn disturb(self, view: &View, batch: Batch, rng: &mut Rng) -> Batch {
        view.variation.add(batch.noisy(self.noise, rng), self.variation, rng)
    }
}

/// The labels, their split, and the settings.
pub(crate) struct Supervision {
    pub(crate) settings: Settings,
    pub(crate) labels: Vec<u32>,
    pub(crate) classes: usize,
    pub(crate) train: Rows,
    /// The held-out rows that stages look at, and their labels.
    pub(crate) checked: Vec<usize>,
    pub(crate) truth: Truth,
}

impl Supervision {
    pub(crate) fn new(data: &Encoded, settings: &Settings) -> Self {
        let (labels, classes) = (data.rows.labels.clone(), data.labels.values().len());
        let held = data.held_out.thinned((4_000_000 / classes).min(10_000));
        // Weights that sum to less than the rows are shares, not counts.
        let scale = held.samples() / held.total();
        let weights = held.weights.iter().map(|weight| weight * scale).collect();
        let truth = Truth {
            labels: held.indices.iter().map(|&row| labels[row]).collect(),
            weights,
            classes,
        };
        Self {
            settings: settings.clone(),
            labels,
            classes,
            train: data.train.clone(),
            checked: held.indices,
            truth,
        }
    }

    pub(crate) fn stage(&self, name: &'static str, epochs: f64, steps: (usize, usize)) -> Stage {
        Stage::new(name, Length { epochs, steps }, &self.train, &self.settings)
    }

    pub(crate) fn one_hot(&self, rows: &[usize]) -> Vec<f32> {
        let mut targets = vec![0.0; rows.len() * self.classes];
        for (target, &row) in targets.chunks_mut(self.classes).zip(rows) {
            target[self.labels[row] as usize] = 1.0;
        }
        targets
    }

    /// A new classifier over `views`, stopped by the held-out rows, and its loss on them.
    pub(crate) fn classifier(
        &self,
        views: &[&View],
        style: Style,
        stage: Stage,
        rng: &mut Rng,
    ) -> Result<(Tower, f64)> {
        let tower = Tower::new(rng, views, &self.train, style.shape, self.classes)?;
        let check = || Ok(self.truth.tempered_loss(&tower.infer(views, &self.checked)?));
        let loss = self.fit(&tower, views, style, (stage, &self.train), rng, Some(&check))?;
        Ok((tower, loss))
    }

    pub(crate) fn fit(
        &self,
        tower: &Tower,
        views: &[&View],
        style: Style,
        (stage, rows): (Stage, &Rows),
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<f64> {
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let rows = rows.draw(size, rng);
            let batches: Vec<Batch> =
                views.iter().map(|view| style.disturb(view, view.batch(&rows), rng)).collect();
            let pass = &mut Pass::Train { rng, dropout: style.dropout };
            Ok(cross_entropy(
                &tower.forward(&batches.iter().collect::<Vec<_>>(), pass)?,
                self.one_hot(&rows),
            )?)
        };
        stage.run(&tower.weights(), rng, loss, check)
    }

    pub(crate) fn plain_style(&self) -> Style {
        let Settings { width, depth, filters, dropout, noise, variation, bins, .. } = self.settings;
        let shape =
            Shape { width, depth, filters, bins: bins.unwrap_or(0), activation: Activation::Relu };
        Style { shape, noise: noise.unwrap_or(0.0), variation: variation.unwrap_or(0.0), dropout }
    }

    /// Chooses both kinds of noise and the encoding of numbers, by short trials on held-out rows.
    pub(crate) fn choose_style(&self, views: &[&View], plain: Style, rng: &Rng) -> Result<Style> {
        if views.iter().all(|view| view.dense.values.iter().all(|&value| value == 0.0)) {
            return Ok(plain);
        }
        let stage = self.stage("trying a regularisation", 50.0, (200, 1500));
        let trial = |style: Style| -> Result<(f64, Style)> {
            let shape = Shape { width: style.shape.width.min(128), ..style.shape };
            Ok((
                self.classifier(views, Style { shape, ..style }, stage, &mut rng.clone())?.1,
                style,
            ))
        };
        let mut best = trial(Style { noise: self.settings.noise.unwrap_or(0.1), ..plain })?;
        let mut improves = |change: &dyn Fn(Style) -> Style| -> Result<bool> {
            let next = trial(change(best.1))?;
            // A short trial understates what noise gains over a long run.
            let margin = if next.1.noise == best.1.noise {
                1.0
            } else if next.1.noise > best.1.noise {
                1.02
            } else {
                0.98
            };
            let better = next.0 < margin * best.0;
            best = if better { next } else { best };
            Ok(better)
        };
        if self.settings.variation.is_none() {
            improves(&|style| Style { variation: 2.0, ..style })?;
        }
        if self.settings.noise.is_none() {
            let mut with = |noise: f32| improves(&|style| Style { noise, ..style });
            if with(0.3)? {
                with(0.7)?
            } else {
                with(0.03)?
            };
        }
        if self.settings.bins.is_none()
            && (1..=64).contains(&views.iter().map(|view| view.numbers).sum::<usize>())
        {
            improves(&|style| Style { shape: Shape { bins: 12, ..style.shape }, ..style })?;
        }
        let Style { noise, variation, shape, .. } = best.1;
        tracing::info!("chose noise {noise}, variation {variation} and {} bins", shape.bins);
        Ok(best.1)
    }

    /// Trains the views' convolutional networks together, then makes them part of the fronts.
    /// Every later stage reads their outputs, computed once.
    pub(crate) fn freeze_images(&self, views: [&mut View; 2], rng: &mut Rng) -> Result<()> {
        let Style { shape, dropout, .. } = self.plain_style();
        let both = [&*views[0], &*views[1]];
        let tower = Tower::new(rng, &both, &self.train, Shape { depth: 1, ..shape }, self.classes)?;
        let nets = || (0..2).flat_map(|view| tower.images(view));
        // Each image also has a classifier of its own, so that it is of use without the other.
        let own = nets()
            .map(|_| Dense::linear(rng, ConvNet::WIDTH, self.classes))
            .collect::<Result<Vec<_>, _>>()?;
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let rows = self.train.draw(size, rng);
            let batches = both.map(|view| view.batch(&rows));
            let pass = &mut Pass::Train { rng, dropout: (2.0 * dropout).min(0.9) };
            let parts = tower.extract(&[&batches[0], &batches[1]], pass)?;
            let targets = self.one_hot(&rows);
            let mut loss = cross_entropy(&tower.combine(&parts, pass)?, targets.clone())?;
            for ((_, outputs), head) in parts.iter().filter(|(is_image, _)| *is_image).zip(&own) {
                loss =
                    (loss + cross_entropy(&head.forward(outputs, pass)?, targets.clone())? * 0.25)?;
            }
            Ok::<Tensor, _>(loss)
        };
        let check = || Ok(self.truth.tempered_loss(&tower.infer(&both, &self.checked)?));
        let settings =
            Settings { batch: (self.settings.batch / 2).max(8), ..self.settings.clone() };
        let stage = Stage::new(
            "convolutions",
            Length { epochs: 30.0, steps: (300, 3500) },
            &self.train,
            &settings,
        );
        let weights = [tower.weights(), own.iter().flat_map(Dense::weights).collect()].concat();
        Stage { rate: 0.6 * stage.rate, ..stage }.run(&weights, rng, loss, Some(&check))?;

        let all: Vec<usize> = (0..self.labels.len()).collect();
        for (position, view) in views.into_iter().enumerate() {
            for (net, (_, pixels)) in
                tower.images(position).iter().zip(std::mem::take(&mut view.images))
            {
                let values =
                    in_chunks(&all, |rows| net.forward(pixels.gather(rows), &mut Pass::Infer))?;
                let wire = net.export(&mut view.graph, &pixels.wire)?;
                view.append(Block { wire, width: ConvNet::WIDTH, values }, &self.train);
            }
        }
        Ok(())
    }
}
