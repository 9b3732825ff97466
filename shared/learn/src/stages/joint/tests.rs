//! What candle trained for several sensors is what the graphs compute.

use candle_core::Tensor;
use rand::{RngExt, SeedableRng};
use sidewire_data::{Table, Value};
use sidewire_model::{Bits, Decoder, Runtime, TrainingObjective};

use super::{
    fit::HeadOutputs,
    student::{JointStudent, Sent},
    subsets::Rungs,
    teacher::JointTargets,
};
use crate::{
    data::{Dataset, Task, Validation},
    extractors::Tower,
    layers::{Rng, gradients, random, softmax, tensor, values},
    settings::{Recipe, SensorColumns, Settings},
    stages::{
        discriminator,
        halves::{Spectrum, Summary},
        link::Coding,
        study::Study,
        teacher::Targets,
    },
};

const ROWS: usize = 120;
const K: usize = 3;

fn study() -> Study {
    let rng = &mut Rng::seed_from_u64(1);
    let rows = (0..ROWS).map(|row| {
        let mut cells = Vec::from_iter(
            (0..4).map(|_| Value::Number(rng.random::<f64>() + (row % 3) as f64 / 3.0)),
        );
        cells.push(Value::text(&format!("c{}", row % 3)));
        cells
    });
    let names = ["a", "b", "c"];
    let task = Task {
        table: Table::from_rows("rows", &["a", "b", "c", "s", "label"], rows),
        x: names.map(str::to_owned).into(),
        side: vec!["s".into()],
        label: "label".into(),
        group: None,
        weight: None,
        window: None,
        validation: Validation::Fraction(None),
    };
    let settings = Settings { k: K, effort: 0.05, width: 8, lift: 4, ..Settings::default() };
    let mut recipe = Recipe::from(settings.clone());
    recipe.sensors = names.map(|name| SensorColumns::new(name, vec![name.into()])).into();
    Study::new(Dataset::new(&task, None, &recipe, None).unwrap(), &settings, None).unwrap()
}

fn student(study: &Study, coding: Coding, rng: &mut Rng) -> JointStudent {
    let f = study
        .sensors
        .iter()
        .map(|x| Tower::new(rng, &[x], study.train(), study.regularisation.shape, K).unwrap());
    let student = JointStudent::new(study, f.collect(), coding, rng).unwrap();
    // With biases of 0, a row whose units are all off would sit exactly on the next ReLU's kink.
    student
        .head_weights()
        .iter()
        .for_each(|weights| weights.set(&(weights.as_tensor() + 0.05).unwrap()).unwrap());
    student
}

fn assert_agree(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?}\n{expected:?}"
    );
}

#[test]
fn the_graphs_give_candles_answers_for_any_subset_and_rungs() {
    let study = study();
    let rng = &mut Rng::seed_from_u64(2);
    let discriminator = discriminator::train(&study, rng).unwrap().validated;
    let student = student(&study, Coding::plain(K, Bits::default()), rng);
    let calibration = student.calibrate(&study, &discriminator, rng).unwrap();
    let halves = || student.halves(&study, &discriminator, &calibration).unwrap();
    let summary = Summary::measure(&study, TrainingObjective::Refined, halves()).unwrap();
    let bundle = summary.bundle(&study, halves(), &Spectrum::default()).unwrap();
    let quantiser = bundle.manifest().quantiser;

    // Row 0 has no sensor, and the next 63 have every other choice of rungs.
    let rows: Vec<usize> = (0..64).collect();
    let rungs =
        Rungs([1, 4, 16].map(|place| rows.iter().map(|row| row / place % 4).collect()).into());
    let sent = student.send(&study, &rows).unwrap();
    let prior = discriminator.logits(&study, &rows).unwrap();
    let logits = student
        .calibrated(&calibration, &sent, tensor(prior.clone(), (64, 3)).unwrap(), &rungs)
        .unwrap();

    let mut packed = Vec::new();
    for &row in &rows {
        for (features, rungs) in sent.features.iter().zip(&rungs.0) {
            packed.push(quantiser.rung(rungs[row]).ok().map(|rung| {
                let mut bytes = Vec::new();
                quantiser.pack(&values(&features.get(row).unwrap()).unwrap(), rung, &mut bytes);
                (bytes, rung)
            }));
        }
    }
    let codes = Vec::from_iter(
        packed
            .iter()
            .map(|one| one.as_ref().map(|(bytes, rung)| quantiser.code(bytes, *rung).unwrap())),
    );
    let decoder = Decoder::new(&bundle, &Runtime::TRACT).unwrap();
    let tables = decoder.side_tables(&study.data.rows.side[..64]).unwrap();
    let answers = |with_side: bool| {
        let tables = Vec::from_iter(tables.iter().map(|table| with_side.then_some(table)));
        Vec::from_iter(
            decoder.decode_jointly(&codes, &tables).unwrap().into_iter().flat_map(|each| each.0),
        )
    };
    let expected = |logits: &Tensor| softmax(values(logits).unwrap(), 3);
    assert_agree(&answers(true)[3..], &expected(&logits.with_side)[3..]);
    assert_agree(&answers(false)[3..], &expected(&logits.without_side)[3..]);
    assert_agree(&answers(true)[..3], &softmax(prior, 3)[..3]);
}

#[test]
fn the_head_and_the_symbols_losses_match_finite_differences() {
    let rng = &mut Rng::seed_from_u64(2);
    let student = student(&study(), Coding::new(K, Bits::ONE, Some(2)), rng);
    let features = [(); 3].map(|()| random(rng, (4, K), 0.5).unwrap());
    let table = random(rng, (4, 7), 1.0).unwrap();
    let rungs = Rungs(vec![vec![1, 2, 3, 3], vec![0, 2, 1, 3], vec![3, 0, 0, 2]]);
    let targets = JointTargets {
        together: Targets {
            with_side: [0.2, 0.0, 0.8].repeat(4),
            without_side: [0.5, 0.5, 0.0].repeat(4),
        },
        alone: vec![[0.1, 0.6, 0.3].repeat(4); 3],
    };
    let weights = [student.head_weights(), features.to_vec(), vec![table.clone()]].concat();
    gradients::check(&weights, || {
        let features = features.iter().map(|each| each.tanh()).collect::<Result<_, _>>()?;
        let terms = student.terms(&Sent { features, table: table.as_tensor().clone() }, &rungs)?;
        let answered = HeadOutputs { terms: &terms, table: &table, targets: &targets };
        let losses = student.prefix_losses(1, 1..4, &answered)?;
        let outputs = [&terms.experts, &terms.with_side, &terms.without_side, &losses];
        Tensor::cat(&outputs.map(|each| each.flatten_all().unwrap()), 0)
    });
}
