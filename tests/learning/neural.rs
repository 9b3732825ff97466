//! `pic`, `hscore`, `cca` and `kcca` against spectra that are known exactly.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::StandardNormal;

use crate::{
    likeness,
    support::{Scratch, assert_near, has, numbers},
};

fn draw(
    scratch: &Scratch,
    name: &str,
    header: &str,
    rows: usize,
    seed: u64,
    row: impl Fn(&mut StdRng) -> Vec<f64>,
) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let lines = (0..rows)
        .map(|_| row(rng).iter().map(|value| format!("{value:.5}")).collect::<Vec<_>>().join(","));
    scratch.write_lines(name, std::iter::once(header.to_owned()).chain(lines));
}

fn held_out(scratch: &Scratch, flags: &str) -> Vec<f64> {
    numbers(
        &scratch
            .ok(&format!("analyze train.csv --test test.csv --effort 0.3 --json {flags}"))
            .json()["test_correlations"],
    )
}

fn normal(rng: &mut StdRng) -> f64 {
    rng.sample(StandardNormal)
}

#[test]
fn the_four_bit_channel_has_four_correlations_of_0_8() {
    let scratch = Scratch::new();
    let row = |rng: &mut StdRng| {
        let pair = |_| {
            let bit: bool = rng.random();
            [bit, bit ^ rng.random_bool(0.1)].map(f64::from)
        };
        (0..4).flat_map(pair).collect()
    };
    for (name, seed) in [("train.csv", 1), ("test.csv", 2)] {
        draw(&scratch, name, "x1,y1,x2,y2,x3,y3,x4,y4", 50_000, seed, row);
    }
    for method in ["pic", "hscore", "kcca"] {
        assert_near(
            &held_out(&scratch, &format!("--x x* --y y* --dims 4 --method {method}")),
            &[0.8; 4],
            0.01,
        );
    }
}

#[test]
fn the_gaussian_pair_has_the_hermite_polynomials() {
    let scratch = Scratch::new();
    draw(&scratch, "train.csv", "x,y,weight", 100_000, 1, |rng| {
        let x = normal(rng);
        vec![x, x + normal(rng), 1.0]
    });
    // The held-out rows are a weighted grid. On even 200,000 random ones, the fourth correlation
    // varies by more than the tolerance, because it rests on the few farthest rows.
    let steps = || (-60..=60).map(|step| f64::from(step) / 10.0);
    let grid = steps().flat_map(|x| {
        steps().map(move |noise| {
            format!("{x},{},{}", x + noise, (-(x * x + noise * noise) / 2.0).exp())
        })
    });
    scratch.write_lines("test.csv", std::iter::once("x,y,weight".into()).chain(grid));
    draw(&scratch, "new.csv", "x", 5000, 3, |rng| vec![normal(rng)]);
    let xs: Vec<f64> = scratch.read("new.csv").lines().filter_map(|x| x.parse().ok()).collect();
    let hermite: [fn(&f64) -> f64; 3] = [|x| *x, |x| x * x - 1.0, |x| x * x * x - 3.0 * x];
    for method in ["pic", "hscore", "kcca"] {
        let found = held_out(
            &scratch,
            &format!("--x x --y y --weight weight --dims 4 --method {method} --out out"),
        );
        // A kernel fades beyond its landmarks, where the higher polynomials have much of their weight.
        let tolerance = if method == "kcca" { 0.035 } else { 0.02 };
        let least_likeness = if method == "kcca" { 0.93 } else { 0.97 };
        assert_near(&found, &[1, 2, 3, 4].map(|order| 0.5f64.sqrt().powi(order)), tolerance);
        let placed = scratch.ok("project out new.csv").lines();
        for (mode, polynomial) in hermite.iter().enumerate() {
            let learnt: Vec<f64> =
                placed.iter().map(|row| row["standard"][mode].as_f64().unwrap()).collect();
            let likeness = likeness(&learnt, &xs.iter().map(polynomial).collect::<Vec<_>>());
            assert!(likeness > least_likeness, "{method}, mode {mode}: {likeness}");
        }
        assert!(scratch.read("out/report.html").contains("Principal functions of x"));
    }
    assert_near(
        &held_out(&scratch, "--x x --y y --weight weight --method cca"),
        &[0.5f64.sqrt()],
        0.01,
    );
}

#[test]
fn cca_names_the_flag_that_makes_numbers_categories() {
    let scratch = Scratch::new();
    draw(&scratch, "rows.csv", "x1,x2,y", 600, 1, |rng| {
        let y = f64::from(rng.random_range(0..3));
        vec![y + normal(rng), y * y + normal(rng), y]
    });
    let line = "analyze rows.csv --x x* --y y --method cca --dims 2 --json";
    scratch.run(line).refused(&["at most 1", "--categorical"]);
    let found = scratch.ok(&format!("{line} --categorical y")).json();
    assert_eq!(numbers(&found["correlations"]).len(), 2);
}

#[test]
fn what_s_already_says_is_not_counted() {
    // X and Y are both noisy copies of S, and share nothing else.
    let scratch = Scratch::new();
    draw(&scratch, "rows.csv", "x,s,y", 10_000, 1, |rng| {
        let s = normal(rng);
        vec![s + normal(rng), s, s + normal(rng)]
    });
    let found = scratch
        .ok("analyze rows.csv --x x --y y --side s --dims 2 --effort 0.3 --json")
        .says(&["method: hscore"])
        .json();
    assert_near(&numbers(&found["markov_test_correlations"]), &[0.5f64.sqrt()], 0.04);
    assert_near(&numbers(&found["test_correlations"]), &[0.0, 0.0], 0.07);
    assert!(numbers(&found["p_values"])[0] > 0.01);
}

#[test]
fn noise_is_called_significant_no_more_often_than_the_level_allows() {
    let scratch = Scratch::new();
    // With 40 runs at the level 0.05, 7 or more alarms have a chance of 0.003.
    for method in ["svd", "cca", "pic"] {
        let alarm = |&seed: &u64| {
            draw(&scratch, "rows.csv", "x1,x2,y1,y2", 400, seed, |rng| {
                (0..4).map(|_| normal(rng).round()).collect()
            });
            let flags = format!("--method {method} --dims 2 --effort 0.02 --json");
            let found = scratch.ok(&format!("analyze rows.csv --x x* --y y* {flags}")).json();
            numbers(&found["p_values"]).iter().any(|&p| p <= 0.05)
        };
        let alarms = (0..40).filter(alarm).count();
        assert!(alarms < 7, "{method}: {alarms} of 40");
    }
}

#[test]
fn kcca_reads_sets_and_its_report_tells_twenty_classes_apart() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    let row = |n: usize| {
        let items = [n % 20, 20 + n % 20 / 2, rng.random_range(30..90)]
            .map(|item| format!("WM item {item}"));
        serde_json::json!({"items": items, "size": normal(rng), "kind": format!("Class Of Warm {}", n % 20)})
    };
    scratch.write_lines("rows.jsonl", (0..1500).map(row));
    let found = scratch
        .ok("analyze rows.jsonl --x items,size --y kind --method kcca --out out --json")
        .json();
    assert_eq!(found["method"], "kcca");
    assert_near(&numbers(&found["test_correlations"]), &[1.0; 6], 0.05);

    // The saved graph gives what the analysis itself computed.
    let placed = scratch.ok("project out rows.jsonl").lines();
    let first = scratch.read("out/samples.csv").lines().nth(1).unwrap().to_owned();
    let cells: Vec<&str> = first.split(',').collect();
    let expected: Vec<f64> = cells[3..9].iter().map(|cell| cell.parse().unwrap()).collect();
    assert_near(
        &numbers(&placed[cells[0].parse::<usize>().unwrap() - 1]["standard"]),
        &expected,
        0.01,
    );

    if has("chromium --version") {
        let seen = scratch.browse(&scratch.read("out/report.html"));
        assert_eq!(seen["overlaps"], serde_json::json!([]));
        assert_eq!(seen["faint_marks"], 20);
    }
}
