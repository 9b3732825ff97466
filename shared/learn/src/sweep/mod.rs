//! Bandwidth against accuracy, beside baselines.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use serde::{Deserialize, Serialize};
use sidewire_data::Table;
use sidewire_model::{Bits, Runtime};

use crate::{
    Error, Result, Settings, Task, TextTable, Validation, evaluate::Outcome, report::Folder,
    study::Study,
};

mod methods;
mod report;

use methods::Trial;

/// The directory of finished trials, which also marks `--out` as a sweep's.
const TRIALS: &str = "trials";

/// What the device sends, and how it was trained.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Method {
    /// The nested H-score, then likelihood through the quantiser
    Refined,
    /// As `refined`, from random weights instead of the H-score's
    EndToEnd,
    /// The nested H-score with eq. 32
    Paper,
    /// A bottleneck trained without S, then a head with S
    SideBlind,
    /// Principal components of X, then a head with S
    Pca,
    /// The device's own label, fused with S
    Label,
    /// All of X, as 32-bit numbers
    Raw,
    /// Nothing: the device answers from X
    XOnly,
    /// Nothing: the cloud answers from S
    SideOnly,
}

impl Method {
    fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    /// Whether it sends k quantised features.
    fn has_rungs(self) -> bool {
        self <= Self::Pca
    }
}

/// What a sweep covers.
#[derive(Debug, Clone)]
pub struct Plan {
    /// The methods.
    pub methods: Vec<Method>,
    /// The bit widths.
    pub bits: Vec<Bits>,
    /// The seeds.
    pub seeds: Vec<u64>,
    /// The rungs to report. None means all.
    pub ks: Vec<usize>,
}

/// The bytes a sample on the encoded stream, in batches and singly, for a payload of some bytes.
pub type Meter<'a> = &'a dyn Fn(usize) -> [f64; 2];

/// One method at one rung, on the test rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Point {
    method: Method,
    seed: u64,
    k: usize,
    bits: u32,
    bytes: usize,
    outcome: Outcome,
}

/// All that one training gives.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Finished {
    points: Vec<Point>,
    labels: Vec<String>,
    /// Of the H-score stage: on training rows, and on held-out rows.
    spectrum: [Vec<f64>; 2],
}

/// What a sweep found, in short.
#[derive(Debug)]
pub struct Summary {
    /// The mean over seeds, at the usual byte budgets.
    pub table: TextTable,
    /// What to send.
    pub recommendation: String,
}

/// Changes with the rows, their roles or the settings, so that a stale trial is never reused.
fn fingerprint(task: &Task, test: &Table, settings: &Settings) -> u64 {
    let (own, fraction) = match &task.validation {
        Validation::Table(table) => (Some(table), None),
        Validation::Fraction(fraction) => (None, *fraction),
    };
    let records = [&task.table, test].into_iter().chain(own).flat_map(|table| &table.records);
    let rows = records.fold(0, |hash, record| record.side().fingerprint(record.fingerprint(hash)));
    let backbone = settings.backbone.as_ref().and_then(|path| std::fs::read(path).ok());
    let mut hasher = DefaultHasher::new();
    let roles = (&task.x, &task.side, &task.label, &task.group, &task.weight);
    (rows, roles, backbone, format!("{settings:?} {fraction:?} {}", env!("CARGO_PKG_VERSION")))
        .hash(&mut hasher);
    hasher.finish()
}

/// Trains what `out` does not hold yet, and writes `results.csv` and `report.html` there.
pub fn sweep(
    task: &Task,
    test: &Table,
    settings: &Settings,
    plan: &Plan,
    (runtime, meter): (&Runtime, Meter<'_>),
    out: &Path,
) -> Result<Summary> {
    if let Some(k) = plan.ks.iter().find(|k| !(1..=settings.k).contains(k)) {
        return Err(Error::Setting(format!(
            "--ks has {k}, but the code has 1 to {} features. See --k",
            settings.k
        )));
    }
    let (folder, fingerprint, mut finished) =
        (Folder::claim(out, TRIALS)?, fingerprint(task, test, settings), Vec::new());
    for &seed in &plan.seeds {
        let mut trial = None;
        for &method in &plan.methods {
            for &bits in plan.bits.iter().take(if method.has_rungs() { usize::MAX } else { 1 }) {
                let what = if method.has_rungs() {
                    format!("{}-{bits}-bits-seed-{seed}", method.name())
                } else {
                    format!("{}-seed-{seed}", method.name())
                };
                let file = format!("{TRIALS}/{fingerprint:016x}-{what}.json");
                if let Some(kept) =
                    folder.read(&file).and_then(|json| serde_json::from_slice(&json).ok())
                {
                    tracing::info!("{what}: kept from an earlier run");
                    finished.push(kept);
                    continue;
                }
                tracing::info!("{what}: training");
                let trial = match &mut trial {
                    Some(trial) => trial,
                    none => none.insert(Trial::new(Study::new(
                        task,
                        Some(test),
                        &Settings { seed, ..settings.clone() },
                        runtime,
                    )?)),
                };
                let new = trial.run(method, bits)?;
                folder.write_json(&file, &new)?;
                finished.push(new);
            }
        }
    }
    for Finished { points, .. } in &mut finished {
        points.retain(|point| {
            !point.method.has_rungs() || plan.ks.is_empty() || plan.ks.contains(&point.k)
        });
    }
    report::write(&folder, task, test, &finished, meter)
}
