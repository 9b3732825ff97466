//! Training and analysis against known answers.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[path = "../support/mod.rs"]
mod support;

mod classical;
mod compact;
mod exported;
mod extractors;
mod neural;
mod numbers;
mod oracles;
mod packed;
mod sensors;
mod sounds;
mod suspects;
mod sweep;
mod training;
mod validation;
mod verdicts;

/// The correlation of two series, without its sign.
fn likeness(a: &[f64], b: &[f64]) -> f64 {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let product = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / a.len() as f64 - mean(a) * mean(b)
    };
    product(a, b).abs() / (product(a, a) * product(b, b)).sqrt()
}

/// Text that would run as a script or a formula, if it were not kept as text.
const HOSTILE: [&str; 2] = ["<script>attacked=1</script>", "=1+1"];
