//! Scores a bundle through the graphs and the packed codes that are deployed.

use serde::Serialize;
use sidewire_data::Table;
use sidewire_model::{Bundle, Runtime, Scores, SensorSet};

use crate::{
    data::Labelled,
    error::{Error, Result},
    target::{ClassScore, Outcome, Target},
};

mod deployed;
mod drift;
mod figures;
mod received;
mod sensors;
mod verdict;

pub(crate) use deployed::Deployed;
pub use figures::Figures;
pub(crate) use figures::RungFigures;
pub(crate) use received::{Received, Shown};
pub use sensors::Contributions;
pub use verdict::Verdict;
pub(crate) use verdict::{counted, good_enough};

/// How well a bundle does on labelled rows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// At every rung.
    #[serde(flatten)]
    pub figures: Figures,
    /// Each class, with the whole code. A number has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<ClassScore>,
    /// The share of the samples that are marked suspect.
    pub suspect: f64,
    /// What each sensor is worth, if the bundle has several and all are used.
    #[serde(flatten)]
    pub contributions: Option<Contributions>,
}

impl Evaluation {
    /// Runs `bundle` on `table`, whose rows may have counts in the column `weight`.
    pub fn new(
        bundle: &Bundle,
        table: &Table,
        weight: Option<&str>,
        runtime: &Runtime,
    ) -> Result<Self> {
        Self::of_sensors(
            bundle,
            SensorSet::all(bundle.manifest().sensor_count()),
            table,
            weight,
            runtime,
        )
    }

    /// As [`Self::new`], with only the `chosen` sensors. The table need not have the others' columns.
    pub fn of_sensors(
        bundle: &Bundle,
        chosen: SensorSet,
        table: &Table,
        weight: Option<&str>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let manifest = bundle.manifest();
        let target = Target::of_bundle(manifest);
        let deployed = Deployed::of_sensors(
            bundle,
            chosen,
            &target,
            Labelled::of(table, &target, weight)?,
            runtime,
        )?;
        let classes = match deployed.outcome(manifest.quantiser.whole())? {
            Outcome::Classes(whole) => whole.class_scores(manifest.labels.values()),
            Outcome::Number(_) => Vec::new(),
        };
        let has_all = chosen == SensorSet::all(manifest.sensor_count());
        let contributions = if has_all { deployed.contributions(manifest)? } else { None };
        Ok(Self { figures: deployed.figures()?, classes, suspect: deployed.suspect, contributions })
    }
}

/// Accuracy at every k on `table`, whose rows may have counts in the column `weight`.
pub fn evaluate(
    bundle: &Bundle,
    table: &Table,
    weight: Option<&str>,
    runtime: &Runtime,
) -> Result<Scores> {
    match Evaluation::new(bundle, table, weight, runtime)?.figures {
        Figures::Classes { scores, .. } => Ok(scores),
        Figures::Number(_) => Err(Error::Setting(
            "the bundle predicts a number, which has no accuracy. Use `Evaluation`".into(),
        )),
    }
}
