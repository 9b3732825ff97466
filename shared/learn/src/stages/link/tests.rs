//! What candle trained is what each runtime runs, with every kind of extractor.

use candle_core::Tensor;
use rand::{RngExt, SeedableRng};
use sidewire_data::{Table, Value};
use sidewire_model::{
    Bits, Decoder, Encoder, Runtime, RuntimeKind, RuntimeOptions, TrainingObjective,
};

use super::{
    coding::Coding,
    fit::Fitting,
    student::{Logits, Student},
    symbols::SHORTER_WEIGHT,
};
use crate::{
    data::{Dataset, Task, Validation},
    export::RungWeights,
    extractors::Tower,
    layers::{Rng, cross_entropy, gradients, random, softmax, tensor},
    settings::Settings,
    stages::{
        convolutions, discriminator,
        halves::{Spectrum, Summary},
        study::Study,
        teacher::{Targets, Teacher},
        tuning,
    },
    target::mix,
};

const TOLERANCE: f32 = 1e-4;

fn study() -> Study {
    let rng = &mut Rng::seed_from_u64(1);
    let rows = (0..200).map(|row: i64| {
        let mut array = |shape: &[usize]| {
            let numbers =
                (0..shape.iter().product()).map(|_| rng.random::<f32>() + (row % 3) as f32 / 4.0);
            Value::array(shape.to_vec(), numbers.collect())
        };
        let number = if row % 7 == 0 { Value::Missing } else { Value::Integer(row % 9) };
        let items = Value::Items((0..row % 4).map(|item| format!("i{}", item + row % 5)).collect());
        let [category, label] = [5, 3].map(|count| Value::text(&format!("c{}", row % count)));
        vec![number, category, items, array(&[140, 2]), array(&[7, 9, 3]), label]
    });
    let columns = ["number", "category", "items", "window", "image", "label"];
    let inputs: Vec<String> = columns[..5].iter().map(|&name| name.to_owned()).collect();
    let task = Task {
        table: Table::from_rows("rows", &columns, rows),
        x: inputs.clone(),
        side: inputs,
        label: "label".into(),
        group: None,
        weight: None,
        window: None,
        validation: Validation::Fraction(None),
    };
    let settings = Settings {
        k: 3,
        effort: 0.05,
        width: 16,
        lift: 8,
        filters: 6,
        noise: Some(0.1),
        bins: Some(4),
        ..Settings::default()
    };
    let data = Dataset::new(&task, None, &settings.clone().into(), None).unwrap();
    let mut study = Study::new(data, &settings, None).unwrap();
    convolutions::train_and_freeze(&mut study, Coding::plain(3, Bits::default()), rng).unwrap();
    tuning::choose_regularisation(&mut study, rng).unwrap();
    study
}

fn student(study: &Study, bits: Bits, rng: &mut Rng) -> Student {
    let f = Tower::new(rng, &[study.x()], study.train(), study.regularisation.shape, 3).unwrap();
    Student::new(study, f, Coding::new(3, bits, Some(2)), rng).unwrap()
}

fn assert_agree(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    let worst =
        found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
    assert!(worst < TOLERANCE, "they differ by {worst}");
}

#[test]
fn candle_ort_and_tract_agree() {
    let study = study();
    let rng = &mut Rng::seed_from_u64(2);
    let discriminator = discriminator::train(&study, rng).unwrap();
    let teacher = Teacher::train(&study, &discriminator).unwrap();
    let student = student(&study, Bits::try_from(32).unwrap(), rng);
    student.train(&study, teacher.best(), Fitting::BothHalves, rng).unwrap();
    let mut calibration = student.calibrate(&study, discriminator.best()).unwrap();
    calibration[1] = RungWeights { prior: 0.3, code: 0.5, joint: 0.7, code_alone: 0.9 };
    let halves = || student.halves(&study, discriminator.best(), &calibration).unwrap();
    let summary = Summary::measure(&study, TrainingObjective::Refined, halves()).unwrap();
    let bundle = summary.bundle(&study, halves(), &Spectrum::default()).unwrap();

    let rows: Vec<usize> = (0..200).collect();
    let features: Vec<f32> =
        student.f.infer(&[study.x()], &rows).unwrap().into_iter().map(f32::tanh).collect();
    let Logits { with_side: joint, without_side: alone } =
        student.logits(&study, &rows, &[2]).unwrap().remove(0);
    let prior = discriminator.best().logits(&study, &rows).unwrap();
    let both = softmax(mix([&prior, &alone, &joint], [0.3, 0.5, 0.7]), 3);

    let ort = Runtime::new(&RuntimeOptions { runtime: Some(RuntimeKind::Ort), ort_library: None });
    assert!(
        ort.is_ok() || std::env::var_os("SIDEWIRE_TEST_ALL").is_none(),
        "ONNX Runtime is not installed"
    );
    for runtime in ort.into_iter().chain([Runtime::TRACT]) {
        let (encoder, decoder) =
            (Encoder::new(&bundle, &runtime).unwrap(), Decoder::new(&bundle, &runtime).unwrap());
        assert_agree(&encoder.features(&study.data.rows.x[0]).unwrap(), &features);

        let (quantiser, tables) =
            (bundle.manifest().quantiser, decoder.side_tables(&study.data.rows.side).unwrap());
        let rung = quantiser.rung(2).unwrap();
        let codes = encoder.codes(&study.data.rows.x[0], rung).unwrap();
        for (with_side, expected) in [(true, &both), (false, &softmax(mix([&alone], [0.9]), 3))] {
            let samples = codes.chunks(8).zip(&tables).map(|(code, table)| {
                (quantiser.code(code, rung).unwrap(), with_side.then_some(table))
            });
            let posteriors = decoder.decode(&samples.collect::<Vec<_>>()).unwrap();
            assert_agree(
                &posteriors.into_iter().flat_map(|each| each.0).collect::<Vec<_>>(),
                expected,
            );
        }
    }
}

#[test]
fn the_head_matches_finite_differences() {
    let rng = &mut Rng::seed_from_u64(2);
    let student = student(&study(), Bits::default(), rng);
    let features = random(rng, (4, 3), 0.5).unwrap();
    let table = random(rng, (4, 11), 1.0).unwrap();
    // With biases of 0, a row whose units are all off would sit exactly on the next ReLU's kink.
    let mut weights = student.head_weights();
    weights.iter().for_each(|weights| weights.set(&(weights.as_tensor() + 0.05).unwrap()).unwrap());
    weights.extend([features.clone(), table.clone()]);
    gradients::check(&weights, || {
        let logits = student.head(&features.tanh()?, &[1, 2, 3, 3], &table)?;
        Tensor::cat(&[logits.with_side, logits.without_side], 1)
    });
}

#[test]
fn the_symbols_loss_is_the_heads_own_and_matches_finite_differences() {
    let rng = &mut Rng::seed_from_u64(2);
    let student = student(&study(), Bits::ONE, rng);
    let table = random(rng, (4, 11), 1.0).unwrap();
    let mut weights = student.head_weights();
    weights.iter().for_each(|weights| weights.set(&(weights.as_tensor() + 0.05).unwrap()).unwrap());
    let with_side = [0.2, 0.0, 0.8].repeat(4);
    let targets = Targets { with_side: with_side.clone(), without_side: [0.5, 0.5, 0.0].repeat(4) };

    // Every row is sure of the symbol 2, which is spelt 1 0.
    let sure = tensor([0.0, 0.0, 99.0, 0.0].repeat(4), (4, 4)).unwrap();
    let expected = student.symbol_loss(&sure, &table, &targets, 0.0, 0.0).unwrap();
    let received = tensor([0.5, -0.5, 0.0].repeat(4), (4, 3)).unwrap();
    let [one_bit, two_bits] = [1, 2].map(|rung| {
        let logits = student.head(&received, &[rung; 4], &table).unwrap().with_side;
        cross_entropy(&logits, with_side.clone()).unwrap().to_scalar::<f32>().unwrap()
    });
    let weighted = (SHORTER_WEIGHT * one_bit + two_bits) / (SHORTER_WEIGHT + 1.0);
    assert_agree(&[expected.to_scalar().unwrap()], &[weighted]);

    let scores = random(rng, (4, 4), 1.0).unwrap();
    weights.extend([scores.clone(), table.clone()]);
    gradients::check(&weights, || student.symbol_loss(&scores, &table, &targets, 0.3, 0.2));
}
