//! Trains the convolutional networks of X and S together, then makes them part of the fronts.
//! Every later stage reads their outputs, computed once. Where X's do not fit in `--edge-size`,
//! smaller ones are distilled from them.

use rand::RngExt;

use super::{
    budget,
    descent::{Length, Stage, Step},
    link::Coding,
    study::Study,
};
use crate::{
    data::Rows,
    error::Result,
    extractors::{Batch, Block, Image, Shape, Tower, View, in_chunks},
    layers::{Dense, Pass, Rng, values},
    settings::Settings,
};

const FOR_PICTURES: Length = Length::new(30.0, 300..=3500);
/// Every step disturbs its sounds anew, so even a few hundred bear long training.
const FOR_SOUNDS: Length = Length::new(150.0, 9000..=12000);
/// The weight in the loss of each image's own classifier.
const OWN_WEIGHT: f64 = 0.25;

/// `coding` is the one that needs the largest f.
pub(crate) fn train_and_freeze(study: &mut Study, coding: Coding, rng: &mut Rng) -> Result<()> {
    if study.views().iter().all(|view| view.images.is_empty()) {
        return Ok(());
    }
    let full = train(study, study.regularisation.shape, None, rng)?;
    let sensors = 0..study.sensors.len();
    let limits = sensors.map(|sensor| budget::smaller_convolutions(study, sensor, coding));
    let limits = limits.collect::<Result<Vec<_>>>()?;
    let smallest = limits.iter().flatten().min_by_key(|shape| shape.filters);
    let small = smallest.map(|&Shape { filters, summary, .. }| {
        tracing::info!("distilling convolutions of {filters} filters");
        train(study, Shape { filters, summary, ..study.regularisation.shape }, Some(&full), rng)
    });
    let small = small.transpose()?;
    // The convolutions have done most of the work, and take most of the edge graph.
    let shape = &mut study.regularisation.shape;
    if study.sensors.iter().any(View::has_sounds) {
        *shape = Shape { width: shape.width / 2, ..shape.no_deeper_than(2) };
    } else if study.sensors.iter().any(|view| !view.images.is_empty()) {
        shape.width = shape.width * 2 / 3;
    }

    let every_row: Vec<usize> = (0..study.data.rows.count()).collect();
    let train = &study.data.split.train;
    for (position, (view, limit)) in study.sensors.iter_mut().zip(limits).enumerate() {
        let tower = limit.and(small.as_ref()).unwrap_or(&full);
        freeze(view, tower, position, &every_row, train)?;
    }
    freeze(&mut study.side, &full, study.sensors.len(), &every_row, train)
}

/// Replaces the images of `view`, which `tower` reads at `position`, by their summaries.
fn freeze(
    view: &mut View,
    tower: &Tower,
    position: usize,
    every_row: &[usize],
    train: &Rows,
) -> Result<()> {
    let images = std::mem::take(&mut view.images);
    for (net, Image { pixels, .. }) in tower.images(position).iter().zip(images) {
        let values =
            in_chunks(every_row, |rows| net.forward(pixels.gather(rows), &mut Pass::Infer))?;
        let network = pixels.network.then(net.export()?);
        view.append(Block { network, width: net.outputs(), values }, train);
    }
    Ok(())
}

/// Rows of X and of S, and what a network should give for them.
struct Examples {
    /// For each of [`Study::views`].
    inputs: Vec<Batch>,
    truth: Vec<f32>,
}

impl Examples {
    fn draw(study: &Study, size: usize, rng: &mut Rng) -> Self {
        let drawn = study.train().draw(size, rng);
        Self {
            inputs: study.views().iter().map(|view| view.batch(&drawn)).collect(),
            truth: study.data.truth(&drawn),
        }
    }

    /// Moves half of the rows up to halfway towards those of `others`, and their truth with them.
    fn mixed(mut self, others: &Self, rng: &mut Rng) -> Self {
        let rows = others.inputs[0].rows;
        let shares: Vec<f32> = (0..rows)
            .map(|_| if rng.random::<f32>() < 0.5 { 0.5 * rng.random::<f32>() } else { 0.0 })
            .collect();
        let outputs = self.truth.len() / rows;
        for (at, (own, other)) in self.truth.iter_mut().zip(&others.truth).enumerate() {
            *own += shares[at / outputs] * (other - *own);
        }
        let pairs = self.inputs.into_iter().zip(&others.inputs);
        Self { inputs: pairs.map(|(own, other)| own.towards(other, &shares)).collect(), ..self }
    }
}

pub(super) fn stage(study: &Study) -> Stage {
    let has_sounds = study.views().iter().any(|view| view.has_sounds());
    let settings = Settings {
        batch: (study.settings.batch / if has_sounds { 8 } else { 2 }).max(8),
        learning_rate: 0.6 * study.settings.learning_rate,
        ..study.settings.clone()
    };
    // A step takes as long as its images have numbers.
    let numbers: usize =
        study.views().iter().flat_map(|view| &view.images).map(|image| image.pixels.width).sum();
    let length = if has_sounds {
        FOR_SOUNDS.costing(numbers as u64 / 200)
    } else {
        FOR_PICTURES.costing(numbers as u64 / 2)
    };
    Stage::new("convolutions", length, study.train(), &settings).within(&study.progress)
}

/// With a `teacher`, the targets are halfway between its answers and the truth.
fn train(study: &Study, shape: Shape, teacher: Option<&Tower>, rng: &mut Rng) -> Result<Tower> {
    let views = study.views();
    let has_sounds = views.iter().any(|view| view.has_sounds());
    let target = &study.data.target;
    let shape = Shape { depth: 1, ..shape };
    let tower = Tower::new(rng, &views, study.train(), shape, target.outputs())?;
    // Each image also has a classifier of its own, so that it is of use without the other.
    let images = views.iter().flat_map(|view| &view.images);
    let own_heads = images.map(|_| Dense::linear(rng, shape.summary, target.outputs()));
    let own_heads = own_heads.collect::<Result<Vec<_>, _>>()?;

    // A small network has no units to spare.
    let dropout =
        (study.regularisation.dropout * if teacher.is_some() { 0.5 } else { 2.0 }).min(0.9);
    let loss = |Step { size, rng, .. }: Step<'_>| {
        let mut examples = Examples::draw(study, size, rng);
        if has_sounds {
            examples = examples.mixed(&Examples::draw(study, size, rng), rng);
        }
        let Examples { inputs, mut truth } = examples;
        let inputs: Vec<&Batch> = inputs.iter().collect();
        if let Some(teacher) = teacher {
            let answers =
                target.probabilities(values(&teacher.forward(&inputs, &mut Pass::Infer)?)?);
            truth
                .iter_mut()
                .zip(answers)
                .for_each(|(truth, answer)| *truth = truth.midpoint(answer));
        }
        let pass = &mut Pass::Train { rng, dropout };
        let parts = tower.extract(&inputs, pass)?;

        let mut loss = target.loss(&tower.combine(&parts, pass)?, truth.clone())?;
        for (image, head) in parts.iter().filter(|part| part.is_image).zip(&own_heads) {
            let own = target.loss(&head.forward(&image.outputs, pass)?, truth.clone())?;
            loss = (loss + own * OWN_WEIGHT)?;
        }
        Ok(loss)
    };
    let check =
        || Ok(study.calibrator.tempered_loss(&tower.infer(&views, &study.checked.indices)?));

    let mut weights = tower.weights();
    weights.extend(own_heads.iter().flat_map(Dense::weights));
    // Sets of sounds are often small, and their few held-out rows would stop the stage by chance.
    stage(study).run(&weights, rng, loss, (!has_sounds).then_some(&check))?;
    Ok(tower)
}
