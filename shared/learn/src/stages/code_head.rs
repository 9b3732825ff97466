//! The linear rule needs S, so a small classifier answers from the code alone.

use sidewire_model::Bits;

use super::{
    descent::{Length, Step},
    study::{Stream, Study},
};
use crate::{
    error::Result,
    export::{Layer, Port},
    extractors::{Shape, Tower, View},
    layers::{Pass, values},
};

const LENGTH: Length = Length::new(40.0, 200..=1500);

/// `code_head.onnx`. `features` gives the k features of some rows, before the quantiser.
pub(super) fn train(
    study: &Study,
    bits: Bits,
    features: impl FnOnce(&[usize]) -> Result<Vec<f32>>,
) -> Result<Vec<u8>> {
    let k = study.settings.k;
    let rng = &mut study.rng(Stream::CodeHead);
    let features = features(&(0..study.data.rows.count()).collect::<Vec<_>>())?;
    let received = features.chunks(k).flat_map(|row| {
        row.iter().map(|&feature| bits.round(feature)).chain(std::iter::repeat_n(1.0, k))
    });
    let codes = View::of_numbers(received.collect(), 2 * k);
    let shape = Shape { width: 64, depth: 2, bins: 0, ..study.regularisation.shape };
    let tower = Tower::new(rng, &[&codes], study.train(), shape, study.outputs())?;

    // The rows of a batch show it every rung in turn.
    let logits = |rows: &[usize]| {
        let mut batch = codes.batch(rows);
        for (code, rung) in batch.dense.chunks_mut(2 * k).zip((1..=k).cycle()) {
            code.chunks_mut(k).for_each(|half| half[rung..].fill(0.0));
        }
        tower.forward(&[&batch], &mut Pass::Infer)
    };
    let loss = |Step { size, rng, .. }: Step<'_>| {
        let drawn = study.train().draw(size.max(k), rng);
        study.data.target.loss(&logits(&drawn)?, study.data.truth(&drawn))
    };
    study.stage("code head", LENGTH).run(&tower.weights(), rng, loss, None)?;

    let sharpness = study.calibrator.sharpness(&values(&logits(&study.checked.indices)?)?);
    let network = tower.export()?.then(Layer::Scale(vec![sharpness])).then(Layer::Softmax);
    let output = Port { name: "probabilities", width: study.outputs() };
    Ok(network.to_onnx(Port { name: "code", width: 2 * k }, output))
}
