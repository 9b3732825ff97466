//! What validation reports is what new rows get.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::Value;

use crate::support::{QUICK, Scratch};

fn train(scratch: &Scratch, flags: &str) -> crate::support::Outcome {
    scratch.ok(&format!("train rows.csv --label y --k 2 --out model --json {QUICK} {flags}"))
}

fn accuracy(summary: &Value) -> f64 {
    summary["validation"]["rungs"][1]["accuracy"].as_f64().unwrap()
}

fn write(scratch: &Scratch, header: &str, rows: impl Iterator<Item = String>) {
    scratch.write_lines("rows.csv", std::iter::once(header.to_owned()).chain(rows));
}

#[test]
fn overlapping_windows_of_noise_validate_at_chance() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    let labels: Vec<bool> = (0..200).map(|_| rng.random()).collect();
    let row = |n: usize| {
        let [a, b, c]: [f32; 3] = rng.random();
        format!("{a},{b},{c},{}", labels[n / 100])
    };
    write(&scratch, "a,b,c,y", (0..20_000).map(row));
    let trained = train(&scratch, "--x a,b,c --window 64 --hop 2 --effort 0.5");
    let found = trained.says(&["no better than chance"]).json();
    assert!(accuracy(&found) < 0.7, "{found}");
    assert!(found["held_out"].as_str().unwrap().contains("stretches of time"));
}

#[test]
fn a_log_is_warned_of_and_with_its_times_is_not_answered_from_memory() {
    // Each hour has its own levels and its own label, which have nothing to do with each other.
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(2);
    let hours: Vec<([f32; 6], bool)> = (0..100).map(|_| rng.random()).collect();
    let row = |minute: usize| {
        let (levels, label) = hours[minute / 60];
        let levels = levels.map(|level| (level + 0.01 * rng.random::<f32>()).to_string());
        format!("{},{},{label}", 1_700_000_000 + 60 * minute, levels.join(","))
    };
    write(&scratch, "time,x1,x2,x3,x4,x5,x6,y", (0..6000).rev().map(row));

    let flattered = train(&scratch, "--x x* --effort 0.5").says(&["neighbouring rows", "--time"]);
    assert!(accuracy(&flattered.json()) > 0.9);
    let honest = train(&scratch, "--x x* --effort 0.5 --time time");
    assert!(accuracy(&honest.json()) < 0.78 && !honest.log.contains("neighbouring rows"));
    // The latest twentieth of the rows starts 95 hours in.
    assert!(honest.json()["held_out"].as_str().unwrap().contains("from 2023-11-18T21:13:20Z"));
}

#[test]
fn rows_that_are_only_sorted_by_class_draw_no_warning() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(3);
    write(
        &scratch,
        "a,y",
        (0..600).map(|n| format!("{},{}", (n / 200 * 10) as f32 + rng.random::<f32>(), n / 200)),
    );
    assert!(!train(&scratch, "--x a").log.contains("neighbouring rows"));
}

#[test]
fn whole_groups_are_held_out() {
    // X names the person, and each person has one label.
    let scratch = Scratch::new();
    let row = |n: usize| format!("p{0},p{0},{1}", n % 40, n % 40 % 2);
    write(&scratch, "person,badge,y", (0..2000).map(row));
    assert_eq!(accuracy(&train(&scratch, "--x badge").json()), 1.0);
    let grouped = train(&scratch, "--x badge --group person --validation 0.5").json();
    assert_eq!(grouped["held_out"], "20 of the 40 groups in \"person\"");
    assert!(accuracy(&grouped) < 0.8, "{grouped}");
}

#[test]
fn rows_of_two_machines_in_turn_are_both_seen_and_a_validation_file_is_only_scored() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(4);
    write(
        &scratch,
        "machine,z,y",
        (0..30_000).map(|n| format!("{0},{1},{0}", n % 2, rng.random::<f32>())),
    );
    scratch.write_lines("check.csv", scratch.read("rows.csv").lines().take(301));
    let found = train(&scratch, "--x machine,z --effort 0.03 --validation check.csv").json();
    assert_eq!((accuracy(&found), &found["validation"]["samples"]), (1.0, &300.into()));
    assert_eq!(
        found["validation"]["rungs"],
        scratch.ok("eval model check.csv --json").json()["rungs"]
    );
}
