//! Numeric targets.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::{Poisson, StandardNormal};
use serde_json::Value;

use crate::support::{QUICK, Scratch, field};

const TASK: &str = "--x x1,x2 --side s --target y";

/// `target` turns the signal, which X and S give together, into a target and its expectation.
/// Returns the least RMSE that any model can expect on `new.csv`.
fn write_rows(scratch: &Scratch, target: impl Fn(f64, &mut StdRng) -> [f64; 2]) -> f64 {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut squares = 0.0;
    for name in ["rows.csv", "new.csv"] {
        squares = 0.0;
        let row = |_| {
            let [x1, x2, s] = [(); 3].map(|()| rng.random_range(-1.0..1.0));
            let [y, expected] = target(x1 + s * x2, rng);
            squares += (y - expected).powi(2);
            format!("{x1},{x2},{s},{y}")
        };
        scratch.write_lines(name, std::iter::once("x1,x2,s,y".into()).chain((0..4000).map(row)));
    }
    (squares / 4000.0).sqrt()
}

fn noise(rng: &mut StdRng) -> f64 {
    rng.sample(StandardNormal)
}

fn figure(object: &Value, name: &str) -> f64 {
    object[name].as_f64().unwrap()
}

/// Checks the error and the intervals at 1 byte, and returns the result lines.
fn learn(target: impl Fn(f64, &mut StdRng) -> [f64; 2]) -> Vec<Value> {
    let scratch = Scratch::new();
    let least = write_rows(&scratch, target);
    scratch
        .ok(&format!("train rows.csv {TASK} --out model {QUICK} --effort 0.5 --validation 0.25"));
    let errors = scratch.ok("eval model new.csv --json").json();
    let one_byte = &errors["rungs"][1];
    assert!(figure(one_byte, "rmse") < 1.25 * least, "{least} {one_byte}");
    assert!(figure(&errors, "side_only") > 1.5 * least && figure(one_byte, "mae") < least * 1.1);

    let truths = scratch.read("new.csv");
    let truths =
        truths.lines().skip(1).map(|row| row.rsplit(',').next().unwrap().parse::<f64>().unwrap());
    let [lines, _] = ["", "--without-side"].map(|flag| {
        let lines = scratch.ok(&format!("predict model new.csv --bytes 1 {flag}")).lines();
        let mut covered = 0.0;
        for (line, truth) in lines.iter().zip(truths.clone()) {
            let [low, value, high] = ["low", "value", "high"].map(|name| figure(line, name));
            assert!(low <= value && value <= high && line.get("label").is_none(), "{line}");
            covered += f64::from((low..=high).contains(&truth)) / 4000.0;
        }
        assert!((0.86..0.94).contains(&covered), "{flag} {covered}");
        assert!(!flag.is_empty() || (covered - figure(one_byte, "coverage")).abs() < 2e-3);
        lines
    });
    lines
}

#[test]
fn a_small_signal_on_a_large_offset_keeps_its_digits() {
    learn(|signal, rng| [52.52 + 1e-6 * (signal + 0.2 * noise(rng)), 52.52 + 1e-6 * signal]);
}

#[test]
fn a_skewed_target_gets_its_mean_and_intervals_that_widen_with_it() {
    let lines = learn(|signal, rng| {
        [(1.5 * signal + 0.3 * noise(rng)).exp(), (1.5 * signal + 0.045).exp()]
    });
    let width = |near: f64| {
        let line = lines
            .iter()
            .min_by_key(|line| (1e3 * (figure(line, "value") - near).abs()) as u64)
            .unwrap();
        figure(line, "high") - figure(line, "low")
    };
    assert!(width(5.0) > 4.0 * width(0.5));
}

#[test]
fn a_count_is_never_negative_and_its_intervals_reach_zero() {
    let lines = learn(|signal, rng| {
        let mean = (1.5 * signal).exp();
        [rng.sample(Poisson::new(mean).unwrap()), mean]
    });
    assert!(lines.iter().all(|line| figure(line, "low") >= 0.0));
    assert!(lines.iter().filter(|line| figure(line, "low") == 0.0).count() > 1000);
}

#[test]
fn a_cap_is_never_passed_and_intervals_reach_it() {
    let capped = |signal: f64| (100.0 + 50.0 * signal).min(125.0);
    let lines = learn(|signal, rng| [capped(signal + 0.25 * noise(rng)), capped(signal)]);
    assert!(lines.iter().all(|line| figure(line, "high") <= 125.0));
    assert!(lines.iter().filter(|line| figure(line, "high") == 125.0).count() > 1000);
}

#[test]
fn a_target_that_cannot_be_learnt_is_refused_and_a_missing_one_is_left_out() {
    let scratch = Scratch::new();
    let train = |flags: &str, y: &dyn Fn(usize) -> String| {
        let rows = (0..200).map(|row| format!("{},{}", row % 50, y(row)));
        scratch.write_lines("rows.csv", std::iter::once("x,y".into()).chain(rows));
        scratch.run(&format!("train rows.csv --x x --out model --json {QUICK} {flags}"))
    };
    let with = |odd: &'static str| {
        move |row: usize| if row == 7 { odd.to_owned() } else { format!("{}.5", row % 97) }
    };
    train("--target y", &|_| "4.0".into()).refused(&["rows.csv", "\"y\"", "constant"]);
    train("--target y", &with("inf")).refused(&["row 9", "infinite"]);
    train("--target y", &with("high")).refused(&["row 9", "--label"]);
    train("--label y", &with("1")).refused(&["--target y", "--categorical y"]);
    let with_a_unit: fn(usize) -> String = |row| format!("{}.5 °C", row % 97);
    for measured in [with_a_unit, |row| (row / 2).to_string()] {
        let rows = (0..200).map(|row| format!("{row},{}", measured(row)));
        scratch.write_lines("ages.csv", std::iter::once("x,y".into()).chain(rows));
        scratch.run("train ages.csv --x x --label y --out model").refused(&["--target y"]);
    }
    train("--label y --effort 0.001", &|row| (row * 37 % 100).to_string()).ok();
    train("--target y --effort 0.001", &|row| format!("{}mg", 5 << (row % 3))).ok();
    train("--target y --effort 0.001", &with("65535")).ok().says(&["row 9", "far from"]);
    train("--label y --target y", &with("1")).refused(&["cannot be used with"]);

    let trained =
        train("--target y --missing -200", &with("-200")).ok().says(&["1 rows have no value"]);
    assert_eq!(trained.json()["knots"][0], "0.5");
    assert_eq!(scratch.ok("eval model rows.csv --json").json()["samples"], 199);
}

#[test]
fn a_sweep_plots_error_against_bits_and_predicted_against_true() {
    let scratch = Scratch::new();
    write_rows(&scratch, |signal, rng| [signal + 0.2 * noise(rng), signal]);
    let sweep =
        format!("sweep rows.csv --test new.csv {TASK} --k 2 --out out {QUICK} --effort 0.5");
    scratch.run(&format!("{sweep} --methods posterior")).refused(&["for classes"]);
    assert!(scratch.ok(&sweep).out.contains("of the gain over S alone: an RMSE of"));

    let results = scratch.read("out/results.csv");
    let rmse = |start: &str| -> f64 {
        let row = results.lines().rfind(|row| row.starts_with(start)).unwrap();
        row.split(',').nth(6).unwrap().parse().unwrap()
    };
    // The device cannot know what to do with x2, so its own estimate loses it.
    assert!(
        rmse("refined,") < 0.8 * rmse("label,") && rmse("label,") < 0.8 * rmse("side_only,"),
        "{results}"
    );
    assert!(rmse("conditional,") < 0.9 * rmse("side_only,") && rmse("raw,") < 0.25, "{results}");
    assert_eq!(
        field(
            &scratch.ok(&format!("train rows.csv {TASK} --out model --json {QUICK}")).lines(),
            "target"
        ),
        ["y"]
    );

    if crate::support::has("chromium --version") {
        let seen = scratch.browse(&scratch.read("out/report.html"));
        let text = seen["text"].as_str().unwrap();
        assert!(text.contains("Error against bits") && text.contains("Predicted against true"));
        assert_eq!([&seen["plots"], &seen["overlaps"]], [&Value::from(4), &Value::Array(vec![])]);
    }
}
