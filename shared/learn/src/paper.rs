//! The paper's inference rule, on the H-score stage's own features:
//!
//! ```text
//! score(y) = P(y|s) (1 + sum_{i <= k} f_i(x) g_i(s, y))                              (32)
//! ```

use sidewire_model::{Bits, Graphs};

use crate::{
    Result,
    fit::Step,
    front::{Block, View},
    modes::Modes,
    nn::{Pass, Rng, cross_entropy, values},
    onnx::Builder,
    study::Study,
    tower::{Shape, Tower},
};

/// A score can be negative. It is raised to this before the scores are made to sum to 1.
const LEAST_SCORE: f32 = 1e-6;

/// The half-width of the quantiser, in deviations, that loses least of each feature.
fn reaches(standard: &[f32], weights: &[f64], bits: Bits) -> Vec<f32> {
    let k = standard.len() / weights.len();
    let error = |feature: usize, reach: f32| -> f64 {
        let squares = standard
            .chunks(k)
            .map(|row| (bits.round(row[feature] / reach) * reach - row[feature]).powi(2));
        squares.zip(weights).map(|(square, weight)| f64::from(square) * weight).sum()
    };
    let best = |feature: usize| {
        let tried = (4..40)
            .map(|quarters| quarters as f32 / 4.0)
            .map(|reach| (reach, error(feature, reach)));
        tried.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1.0, |(reach, _)| reach)
    };
    (0..k).map(|feature| if bits.cells().is_some() { best(feature) } else { 1.0 }).collect()
}

/// The graphs, and the width of a side table: P(y|s), then P(y|s) g(s, y) for each y.
pub(crate) fn graphs(
    study: &Study,
    modes: &Modes,
    bits: Bits,
    rng: &mut Rng,
) -> Result<(Graphs, usize)> {
    let (k, classes) = (study.labels.settings.k, study.labels.classes);
    let (spread, train) = (modes.spread(study)?, study.labels.train.thinned(20_000));
    let reaches =
        reaches(&modes.f(&spread)?.infer(&[&study.x], &train.indices)?, &train.weights, bits);
    let scales: Vec<_> = spread
        .iter()
        .zip(reaches)
        .map(|(&(mean, deviation), reach)| (mean, deviation * f64::from(reach)))
        .collect();
    let f = modes.f(&scales)?;
    let mut edge = study.x.graph.clone();
    let features = f.export(&mut edge, &study.x)?;

    let mut side = study.side.graph.clone();
    let logits = study.export_prior(&mut side)?;
    let prior = side.op("Softmax", &[&logits]);
    let (g, column) = (modes.export_g(&mut side, study)?, side.reshape(&prior, &[classes, 1]));
    let weighted = side.op("Mul", &[&g, &column]);
    let mean = side.reduce("ReduceSum", &weighted, 1, true);
    let centred = side.op("Sub", &[&g, &mean]);
    let weighted = side.op("Mul", &[&centred, &column]);
    let flat = side.op("Flatten", &[&weighted]);
    let (table, width) = (side.concat(&[prior, flat]), classes * (1 + k));

    let graphs = Graphs {
        edge: edge.finish(&features, "features", k),
        side: side.finish(&table, "table", width),
        head: head(&scales, classes),
        code_head: code_head(study, &f, bits, rng)?,
    };
    Ok((graphs, width))
}

fn head(scales: &[(f64, f64)], classes: usize) -> Vec<u8> {
    let (mut graph, k) = (Builder::default(), scales.len());
    let (code, table) = (graph.input("code", 2 * k), graph.input("table", classes * (1 + k)));
    let (means, scales): (Vec<f32>, Vec<f32>) =
        scales.iter().map(|&(mean, scale)| (mean as f32, scale as f32)).unzip();
    let restored = graph.by("Mul", &code, &[scales, means].concat());
    let restored = graph.reshape(&restored, &[2, k]);
    let f = graph.reduce("ReduceSum", &restored, 1, true);
    let (prior, weighted) =
        (graph.columns(&table, 0..classes), graph.columns(&table, classes..classes * (1 + k)));
    let weighted = graph.reshape(&weighted, &[classes, k]);
    let terms = graph.op("Mul", &[&weighted, &f]);
    let sum = graph.reduce("ReduceSum", &terms, 2, false);
    let scores = graph.op("Add", &[&prior, &sum]);
    let scores = graph.clip(&scores, LEAST_SCORE, f32::MAX);
    let total = graph.reduce("ReduceSum", &scores, 1, true);
    let probabilities = graph.op("Div", &[&scores, &total]);
    graph.finish(&probabilities, "probabilities", classes)
}

/// The rule needs S, so a small classifier answers from the code alone. The rows of a batch show
/// it every rung in turn.
fn code_head(study: &Study, f: &Tower, bits: Bits, rng: &mut Rng) -> Result<Vec<u8>> {
    let (labels, k) = (&study.labels, study.labels.settings.k);
    let features = f.infer(&[&study.x], &(0..labels.labels.len()).collect::<Vec<_>>())?;
    let mut codes = View::default();
    let wire = codes.graph.input("code", 2 * k);
    codes.dense = Block {
        wire,
        width: 2 * k,
        values: features
            .chunks(k)
            .flat_map(|row| row.iter().map(|&f| bits.round(f)).chain(vec![1.0; k]))
            .collect(),
    };
    let shape = Shape { width: 64, depth: 2, bins: 0, ..study.style.shape };
    let tower = Tower::new(rng, &[&codes], &labels.train, shape, labels.classes)?;
    let shorten = |rows: &[usize]| {
        let mut batch = codes.batch(rows);
        for (code, rung) in batch.dense.chunks_mut(2 * k).zip((1..=k).cycle()) {
            code.chunks_mut(k).for_each(|half| half[rung..].fill(0.0));
        }
        batch
    };
    let loss = |Step { size, rng, .. }: Step<'_>| {
        let rows = labels.train.draw(size.max(k), rng);
        let logits = tower.forward(&[&shorten(&rows)], &mut Pass::Infer)?;
        Ok(cross_entropy(&logits, labels.one_hot(&rows))?)
    };
    labels.stage("code head", 40.0, (200, 1500)).run(&tower.weights(), rng, loss, None)?;
    let held = values(&tower.forward(&[&shorten(&labels.checked)], &mut Pass::Infer)?)?;
    let mut graph = codes.graph.clone();
    let logits = tower.export(&mut graph, &codes)?;
    let logits = graph.by("Mul", &logits, &labels.truth.blend([&held], [1.0]));
    let probabilities = graph.op("Softmax", &[&logits]);
    Ok(graph.finish(&probabilities, "probabilities", labels.classes))
}
