//! Several sensors, trained together.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::support::{QUICK, Scratch, field};

const SENSORS: &str = "--sensor a=a --sensor b=b --sensor noise=noise";

/// The label's first part is in `a`, its second needs both `a` and `b`, and `noise` says nothing.
fn rows(count: i64, seed: u64) -> Vec<Value> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let row = |row: i64| {
        let [a, b] = [4, 2].map(|levels| rng.random_range(0..levels));
        let mut blurred = |level: i32| f64::from(level) + rng.random_range(-0.2..0.2);
        json!({
            "at": 1_772_000_000 + 10 * row, "site": format!("s{}", row % 3),
            "a": blurred(a), "b": blurred(b), "noise": blurred(0),
            "label": format!("{}{}", a / 2, (a + b) % 2), "sum": blurred(a + 4 * b),
            "pair": format!("{a}{b}"),
        })
    };
    (0..count).map(row).collect()
}

fn with_rows() -> Scratch {
    let scratch = Scratch::new();
    scratch.write_lines("rows.jsonl", rows(3000, 1));
    scratch.write_lines("new.jsonl", rows(1000, 2));
    scratch
}

fn only(rows: &[Value], columns: &[&str]) -> Vec<Value> {
    rows.iter().map(|row| columns.iter().map(|&name| (name, row[name].clone())).collect()).collect()
}

const SMALL: &str = "effort = 0.4\nwidth = 48\nlift = 32\nnoise = 0.03\nvariation = 0\nbins = 12\n";

#[test]
fn sensors_say_together_what_neither_says_and_eval_shows_which_to_leave_out() {
    let scratch = with_rows();
    scratch.write("small.toml", SMALL);
    scratch
        .ok(&format!("train rows.jsonl {SENSORS} --label label --config small.toml --out model"));
    let figures = scratch.ok("eval model new.jsonl --json").json();
    assert!(figures["rungs"][1]["accuracy"].as_f64() > Some(0.97), "{figures}");
    let at_two =
        |sensor: usize, name: &str| figures["sensors"][sensor]["rungs"][1][name].as_f64().unwrap();
    assert!((at_two(0, "alone") - 0.5).abs() < 0.06 && (at_two(1, "alone") - 0.25).abs() < 0.06);
    assert!(at_two(1, "adds") > 0.4 && at_two(2, "adds").abs() < 0.02, "{figures}");
    assert_eq!(figures["splits"][1]["code_bits"], json!([4, 4, 0]), "{figures}");
    assert!(scratch.ok("eval model new.jsonl").out.contains("noise adds least"));

    // `a` alone leaves two labels, and its answers say so.
    scratch.write_lines("a.jsonl", only(&rows(1000, 2), &["a", "label"]));
    let alone = scratch.ok("eval model a.jsonl --sensors a --json").json();
    assert!(alone["rungs"][1]["ece"].as_f64() < Some(0.08), "{alone}");
    let lines = scratch.ok("predict model a.jsonl --without-side").lines();
    assert!(lines.iter().all(|line| line["sensors"] == json!(["a"])));
    let confidence: f64 = lines.iter().map(|line| line["confidence"].as_f64().unwrap()).sum();
    assert!((confidence / 1000.0 - 0.5).abs() < 0.08, "{confidence}");
}

#[test]
fn three_bits_from_each_sensor_tell_eight_classes_apart() {
    let scratch = with_rows();
    scratch.write("small.toml", SMALL);
    let flags = "--label pair --config small.toml --code-bits 3 --bits 1";
    scratch.ok(&format!("train rows.jsonl {SENSORS} {flags} --out model"));
    let figures = scratch.ok("eval model new.jsonl --json").json();
    assert!(figures["rungs"][2]["accuracy"].as_f64() > Some(0.97), "{figures}");
    let alone = |sensor: usize| figures["sensors"][sensor]["rungs"][2]["alone"].as_f64().unwrap();
    assert!((alone(0) - 0.5).abs() < 0.06 && (alone(1) - 0.25).abs() < 0.06, "{figures}");
}

#[test]
fn a_numbers_interval_holds_with_any_subset_of_the_sensors() {
    let scratch = with_rows();
    scratch
        .ok(&format!("train rows.jsonl {SENSORS} --target sum {QUICK} --effort 0.5 --out model"));
    let widths = ["a,b,noise", "b", "noise"].map(|sensors| {
        let rung = &scratch.ok(&format!("eval model new.jsonl --sensors {sensors} --json")).json()
            ["rungs"][1];
        assert!((0.84..0.96).contains(&rung["coverage"].as_f64().unwrap()), "{sensors}: {rung}");
        rung["width"].as_f64().unwrap()
    });
    assert!(1.5 * widths[0] < widths[1] && 1.5 * widths[1] < widths[2], "{widths:?}");
}

#[test]
fn separate_logs_are_joined_by_key_and_time_and_give_the_same_bundle() {
    let scratch = with_rows();
    let all = rows(3000, 1);
    let mut early = only(&all, &["at", "site", "b"]);
    early.iter_mut().for_each(|row| row["at"] = (row["at"].as_i64().unwrap() - 2).into());
    early.reverse();
    scratch.write_lines("b.jsonl", &early);
    scratch.write_lines("rest.jsonl", only(&all, &["at", "site", "a", "label"]));

    let flags =
        format!("--sensor a=a --sensor b=b --label label --key site --time at {QUICK} --json");
    let together = scratch.ok(&format!("train rows.jsonl {flags} --out together")).json();
    let apart =
        scratch.ok(&format!("train rest.jsonl --sensor-data b=b.jsonl {flags} --out apart")).json();
    assert_eq!(apart["id"], together["id"]);

    // The log of `b` ends early.
    scratch.write_lines("b.jsonl", &early[1000..]);
    let joined = "rest.jsonl --sensor-data b=b.jsonl --key site --time at --side-max-age 5s";
    let lines = scratch.ok(&format!("predict apart {joined}")).lines();
    assert_eq!(
        field(&lines, "sensors"),
        [vec![r#"["a","b"]"#; 2000], vec![r#"["a"]"#; 1000]].concat()
    );
    let whole = scratch.ok("predict apart rows.jsonl").lines();
    assert_eq!(field(&lines[..2000], "confidence"), field(&whole[..2000], "confidence"));
    scratch
        .ok(&format!("train {joined} --sensor a=a --sensor b=b --label label {QUICK} --out short"))
        .says(&["1000 of 3000 rows have no reading of the sensor \"b\""]);
}

#[test]
fn each_sensor_has_its_own_kind_of_columns_and_its_own_windows() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    let readings = (0..8000).map(|row: i64| {
        let [pitch, door] = [row / 80 % 2, row / 160 % 2];
        json!({
            "at": 1_772_000_000 + row,
            "shake": (row as f64 * (0.4 + 2.0 * pitch as f64)).sin() + rng.random_range(-0.1..0.1),
            "door": (["shut", "open"][door as usize]),
            "label": format!("{pitch}{door}"),
        })
    });
    scratch.write_lines("log.jsonl", readings);
    let sensors = "--sensor motor=shake --sensor door=door --window 16 --sensor-window door=0";
    let summary = scratch
        .ok(&format!(
            "train log.jsonl {sensors} --label label --time at {QUICK} --out model --json"
        ))
        .json();
    assert_eq!(
        field(summary["columns"].as_array().unwrap(), "extractor"),
        ["spectrum", "embedding"]
    );
    let figures = scratch.ok("eval model log.jsonl --time at --json").json();
    assert!(
        figures["samples"] == 500 && figures["rungs"][1]["accuracy"].as_f64() > Some(0.97),
        "{figures}"
    );
    assert_eq!(scratch.ok("predict model log.jsonl --time at").lines().len(), 500);
    let codes = |sensor| {
        scratch
            .ok(&format!("edge --model model --sensor {sensor} --input log.jsonl --print-codes"))
            .lines()
    };
    assert_eq!([codes("motor").len(), codes("door").len()], [500, 8000]);
}

#[test]
fn the_sweep_shows_each_sensor_and_the_best_splits() {
    let scratch = with_rows();
    let sweep = format!(
        "sweep rows.jsonl --test new.jsonl {SENSORS} --label label {QUICK} --effort 0.4 --bits 4 --out sweep"
    );
    assert!(scratch.ok(&sweep).out.contains("noise adds least"));
    assert!(scratch.read("sweep/splits.csv").contains("bits in all,a,b,noise"));
    assert_eq!(scratch.read("sweep/sensors.csv").matches("\nnoise,").count(), 5);
    assert!(scratch.read("sweep/report.html").contains("What each sensor adds"));
    scratch.run(&format!("{sweep} --methods pca")).refused(&["`pca` is for one sensor"]);
}

#[test]
fn wrong_sensors_are_refused_by_name() {
    let scratch = with_rows();
    let train = |flags: &str| {
        scratch.run(&format!("train rows.jsonl --label label {QUICK} --out model {flags}"))
    };
    train("--sensor a=a --sensor a=b").refused(&["\"a\" is named twice"]);
    train("--sensor a=a --sensor b=b --x noise").refused(&["--sensor", "--x"]);
    train("--sensor a=a").refused(&["\"a\" is the only sensor"]);
    train("--sensor ../a=a --sensor b=b").refused(&["\"../a\" cannot name a sensor"]);
    train("--sensor a=a --sensor b=nothing").refused(&["nothing"]);
    train("--sensor a=a --sensor b=b --sensor-data c=rows.jsonl")
        .refused(&["\"c\"", "they are a, b"]);
    train("--sensor a=a --sensor b=b --objective paper").refused(&["--objective refined"]);
    train(&Vec::from_iter((0..9).map(|at| format!("--sensor s{at}=a"))).join(" "))
        .refused(&["the limit is 8"]);

    train("--sensor a=a --sensor b=b").ok();
    for command in ["edge --model model --input new.jsonl --print-codes", "export model --c c"] {
        scratch.run(command).refused(&["has the sensors a, b"]);
        scratch.run(&format!("{command} --sensor c")).refused(&["no sensor \"c\""]);
    }
    scratch.run("predict model new.jsonl --sensors a,c").refused(&["no sensor \"c\""]);
    train("--x a").ok();
    scratch.run("export model --c c --sensor a").refused(&["no sensor \"a\"", "--x"]);
    assert!(scratch.ok("predict model new.jsonl").lines()[0].get("sensors").is_none());
}
