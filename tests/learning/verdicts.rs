//! What `train`, `eval` and `inspect` say in words.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{QUICK, Scratch, field, numbers};

#[test]
fn train_and_eval_end_with_a_verdict_and_show_only_rungs_that_differ() {
    let scratch = Scratch::with_bundles();
    for command in ["inspect model", "eval model test.csv"] {
        let outcome = scratch.ok(command);
        let last = outcome.out.lines().last().unwrap();
        assert!(last.contains(" reach") && last.contains("for S alone"), "{}", outcome.out);
        let rungs = outcome.out.lines().skip_while(|line| !line.contains("S alone")).count() - 3;
        assert!((1..10).contains(&rungs) && !outcome.log.contains("WARN"), "{}", outcome.out);
    }
    let found = scratch.ok("inspect model --json").json();
    let gains = numbers(&found["gains"]);
    assert!(gains[0] > 0.1 && gains.is_sorted_by(|a, b| a + 0.005 >= *b), "{gains:?}");
    assert_eq!(
        (&found["columns"][0]["kind"], &found["columns"][0]["extractor"]),
        (&"number".into(), &"scaling".into())
    );
}

#[test]
fn precision_and_recall_are_those_of_predicts_answers() {
    let scratch = Scratch::with_bundles();
    let truth = field(&scratch.rows(2000), "cover");
    let answers = field(&scratch.ok("predict model test.csv").lines(), "label");
    let found = scratch.ok("eval model test.csv --json").json();
    assert_eq!(found["classes"].as_array().unwrap().len(), 6);
    for class in found["classes"].as_array().unwrap() {
        let count = |labels: &[String]| {
            labels.iter().filter(|label| class["label"] == **label).count() as f64
        };
        let right =
            truth.iter().zip(&answers).filter(|(a, b)| a == b && class["label"] == **a).count()
                as f64;
        assert!(
            (class["precision"].as_f64().unwrap() - right / count(&answers)).abs() < 0.01,
            "{class}"
        );
        assert!(
            (class["recall"].as_f64().unwrap() - right / count(&truth)).abs() < 0.01,
            "{class}"
        );
    }
}

#[test]
fn a_model_at_chance_and_an_x_that_adds_nothing_are_warned_of() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    let row = |_| {
        let [noise, other_noise, s]: [f32; 3] = rng.random();
        format!("{noise},{other_noise},{s},{}", s + 0.3 * rng.random::<f32>() > 0.6)
    };
    scratch
        .write_lines("rows.csv", std::iter::once("x,other,s,y".into()).chain((0..4000).map(row)));
    for (side, warning) in [("other", "no better than chance"), ("s", "X adds nothing to S")] {
        scratch
            .ok(&format!("train rows.csv --x x --side {side} --label y --out model {QUICK}"))
            .says(&[warning]);
        scratch.ok("eval model rows.csv").says(&[warning]);
    }
}

#[test]
fn a_measurement_is_not_taken_for_classes_and_a_long_vector_names_its_extractor() {
    let scratch = Scratch::new();
    let row = |n: usize| serde_json::json!({"signal": vec![n % 2; 1200], "co2": 400.5 + n as f64, "y": n % 2});
    scratch.write_lines("rows.jsonl", (0..80).map(row));
    let train = |label: &str| {
        scratch.run(&format!("train rows.jsonl --x signal --label {label} --out model {QUICK}"))
    };
    train("co2").refused(&["looks like a measurement", "--categorical co2"]);
    train("co2 --categorical co2").says(&["too few rows"]);
    let trained = train("y").ok().says(&["1200 separate numbers", "--sample-rate"]);
    assert!(trained.out.contains("signal: array [1200], by scaling"));
}
