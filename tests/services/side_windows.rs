//! S as a key's last few side rows.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::Value;

use crate::{
    postgres::Postgres,
    redis::{Redis, each_store},
    support::{QUICK, Scratch, assert_near, edge, field},
};

const HEADER: &str = "pump,time,current,flow,site,state";
const KEYS: &str = "--key pump --time time";
const START: usize = 1_700_000_000;

/// Two pumps log once a second. The state is whether the flow swings, which no one reading of it
/// shows, and whether the current is high.
fn log(seed: u64, seconds: usize) -> Vec<String> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut rows = Vec::new();
    for pump in ["a", "b"] {
        for start in (0..seconds).step_by(8) {
            let [swings, high] = [(); 2].map(|()| rng.random_bool(0.5));
            let level: f32 = rng.random_range(-1.0..1.0);
            for second in start..start + 8 {
                let flow = if swings { rng.random_range(-1.0..1.0) } else { level };
                let current = f32::from(high) + rng.random_range(0.0..0.5);
                rows.push(format!(
                    "{pump},{},{current},{flow},north,{swings}-{high}",
                    START + second
                ));
            }
        }
    }
    rows
}

fn write(scratch: &Scratch, name: &str, rows: &[String]) {
    scratch.write_lines(name, std::iter::once(HEADER).chain(rows.iter().map(String::as_str)));
}

fn confidences(lines: &[Value]) -> Vec<f64> {
    lines.iter().map(|line| line["confidence"].as_f64().unwrap()).collect()
}

#[test]
fn training_suggests_a_side_window_and_the_cloud_answers_as_predict_does() {
    let scratch = Scratch::new();
    write(&scratch, "log.csv", &log(1, 4000));
    write(&scratch, "new.csv", &log(2, 400));
    let train = format!(
        "train log.csv --x current --side flow,site --label state --window 8 {KEYS} --out model {QUICK}"
    );
    let accuracy = || {
        let scores = scratch.ok(&format!("eval model new.csv {KEYS} --json")).json();
        scores["rungs"][1]["accuracy"].as_f64().unwrap()
    };
    scratch.ok(&train).says(&["--side-window 8"]);
    assert!(accuracy() < 0.7);
    assert!(!scratch.ok(&format!("{train} --side-window 8")).log.contains("--side-window"));
    assert!(accuracy() > 0.95);
    let predict = |flags: &str| scratch.run(&format!("predict model new.csv {flags}"));
    assert_eq!(predict("--time time").ok().out, predict(KEYS).ok().out);
    scratch.write("other.jsonl", format!(r#"{{"pump":"a","time":{START},"site":"north"}}"#));
    predict(&format!("{KEYS} --side-data other.jsonl")).refused(&["flow"]);

    // Pump a's side rows start late, pause for ten seconds, and end early.
    let is_lost =
        |second: usize| second < 3 || (18..28).contains(&second) || (60..400).contains(&second);
    let mut side: Vec<String> = log(2, 400)
        .into_iter()
        .zip(0..)
        .filter(|(_, row)| !is_lost(*row))
        .map(|(row, _)| row)
        .collect();
    side.shuffle(&mut StdRng::seed_from_u64(3));
    side.push(format!("b,{},0,12x,north,", START + 100));
    write(&scratch, "side.csv", &side);
    let expected = predict(&format!("{KEYS} --side-data side.csv --bad-rows skip")).ok().lines();
    let bases = [
        "side_missing",
        "both",
        "side_stale",
        "side_stale",
        "both",
        "both",
        "both",
        "both",
        "side_stale",
    ];
    assert_eq!(field(&expected[..9], "basis"), bases);

    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let cloud = scratch.cloud(&store);
        scratch.ok(&format!("side side.csv {KEYS} --bad-rows skip --cloud {}", cloud.url));
        let served = scratch
            .ok(&edge(&cloud.url, &format!("--input new.csv {KEYS} --spool {name}")))
            .lines();
        for name in ["key", "time", "basis", "side_time", "label"] {
            assert_eq!(field(&served, name), field(&expected, name));
        }
        assert_near(&confidences(&served), &confidences(&expected), 1e-4);

        // Rows that come late fill the windows that they belong in, though those were cached.
        scratch.ok(&format!("side new.csv {KEYS} --cloud {}", cloud.url));
        let again = scratch
            .ok(&edge(&cloud.url, &format!("--input new.csv {KEYS} --spool {name} --again")))
            .lines();
        let whole = scratch.ok(&format!("predict model new.csv {KEYS}")).lines();
        assert_eq!(field(&again, "basis"), ["both"; 100]);
        assert_near(&confidences(&again), &confidences(&whole), 1e-4);
    }
}

#[test]
fn a_side_window_needs_times_and_numbers() {
    let scratch = Scratch::new();
    write(&scratch, "log.csv", &log(1, 80));
    let train = |flags: &str| {
        scratch.run(&format!("train log.csv --x current --label state --out model {flags}"))
    };
    train("--side flow --side-window 8").refused(&["--time"]);
    train(&format!("--side site --side-window 8 {KEYS}")).refused(&["a column of numbers"]);
    train(&format!("--side flow --side-window 81 {KEYS}")).refused(&["no row has a window of 81"]);
    train(&format!("--side flow --side-window 5000 {KEYS}")).refused(&["limit of 2 to 4096"]);
}
