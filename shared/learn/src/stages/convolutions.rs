//! Trains the convolutional networks of X and S together, then makes them part of the fronts.
//! Every later stage reads their outputs, computed once.

use super::{
    descent::{Length, Stage, Step},
    study::Study,
};
use crate::{
    error::Result,
    extractors::{Block, Image, Shape, Tower, in_chunks},
    layers::{ConvNet, Dense, Pass, Rng},
    settings::Settings,
};

const LENGTH: Length = Length::new(30.0, 300..=3500);
/// The weight in the loss of each image's own classifier.
const OWN_WEIGHT: f64 = 0.25;

pub(crate) fn train_and_freeze(study: &mut Study, rng: &mut Rng) -> Result<()> {
    if study.x.images.is_empty() && study.side.images.is_empty() {
        return Ok(());
    }
    let tower = train(study, rng)?;
    if !study.x.images.is_empty() {
        // The convolutions have done most of the work, and take most of the edge graph.
        study.regularisation.shape.width = study.settings.width * 2 / 3;
    }

    let every_row: Vec<usize> = (0..study.data.rows.count()).collect();
    for (position, view) in [&mut study.x, &mut study.side].into_iter().enumerate() {
        let images = std::mem::take(&mut view.images);
        for (net, Image { pixels, .. }) in tower.images(position).iter().zip(images) {
            let values =
                in_chunks(&every_row, |rows| net.forward(pixels.gather(rows), &mut Pass::Infer))?;
            let network = pixels.network.then(net.export()?);
            view.append(Block { network, width: ConvNet::WIDTH, values }, &study.data.split.train);
        }
    }
    Ok(())
}

fn train(study: &Study, rng: &mut Rng) -> Result<Tower> {
    let views = [&study.x, &study.side];
    let target = &study.data.target;
    let shape = Shape { depth: 1, ..study.regularisation.shape };
    let tower = Tower::new(rng, &views, study.train(), shape, target.outputs())?;
    // Each image also has a classifier of its own, so that it is of use without the other.
    let images = study.x.images.iter().chain(&study.side.images);
    let own_heads = images.map(|_| Dense::linear(rng, ConvNet::WIDTH, target.outputs()));
    let own_heads = own_heads.collect::<Result<Vec<_>, _>>()?;

    let loss = |Step { size, rng, .. }: Step<'_>| {
        let drawn = study.train().draw(size, rng);
        let truth = study.data.truth(&drawn);
        let [x, side] = views.map(|view| view.batch(&drawn));
        let pass = &mut Pass::Train { rng, dropout: (2.0 * study.regularisation.dropout).min(0.9) };
        let parts = tower.extract(&[&x, &side], pass)?;

        let mut loss = target.loss(&tower.combine(&parts, pass)?, truth.clone())?;
        for (image, head) in parts.iter().filter(|part| part.is_image).zip(&own_heads) {
            let own = target.loss(&head.forward(&image.outputs, pass)?, truth.clone())?;
            loss = (loss + own * OWN_WEIGHT)?;
        }
        Ok(loss)
    };
    let check =
        || Ok(study.calibrator.tempered_loss(&tower.infer(&views, &study.checked.indices)?));

    let settings = Settings {
        batch: (study.settings.batch / 2).max(8),
        learning_rate: 0.6 * study.settings.learning_rate,
        ..study.settings.clone()
    };
    let mut weights = tower.weights();
    weights.extend(own_heads.iter().flat_map(Dense::weights));
    Stage::new("convolutions", LENGTH, study.train(), &settings).run(
        &weights,
        rng,
        loss,
        Some(&check),
    )?;
    Ok(tower)
}
