//! Scores a bundle through the graphs and the packed codes that are deployed.

use serde::Serialize;
use sidewire_data::Table;
use sidewire_model::{Bundle, Runtime, Scores};

use crate::{
    data::Encoding,
    error::Result,
    target::{ClassScore, Target},
};

mod deployed;
mod verdict;

pub(crate) use deployed::Deployed;
pub use verdict::Verdict;
pub(crate) use verdict::{good_enough, half_width, percent};

/// How well a bundle does on labelled rows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// At every rung.
    #[serde(flatten)]
    pub scores: Scores,
    /// The share of the commonest label.
    pub chance: f64,
    /// Each class, with the whole code.
    pub classes: Vec<ClassScore>,
    /// The share of the samples that are marked suspect.
    pub suspect: f64,
}

impl Evaluation {
    /// Runs `bundle` on `table`, whose rows may have counts in the column `weight`.
    pub fn new(
        bundle: &Bundle,
        table: &Table,
        weight: Option<&str>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let manifest = bundle.manifest();
        let target = Target { column: manifest.label.clone(), classes: manifest.labels.clone() };
        let encoding = Encoding { x: &manifest.x, side: &manifest.side, target: &target, weight };
        let rows = encoding.encode(table)?;

        let deployed = Deployed::new(bundle, &rows, runtime)?;
        let whole = deployed.outcome(manifest.quantiser.whole())?;
        let marked = rows.weights.iter().zip(&rows.suspect).map(|(w, &mark)| w * f64::from(mark));
        Ok(Self {
            scores: deployed.scores()?,
            chance: whole.chance(),
            classes: whole.class_scores(manifest.labels.values()),
            suspect: marked.sum::<f64>() / rows.weights.iter().sum::<f64>(),
        })
    }
}

/// Accuracy at every k on `table`, whose rows may have counts in the column `weight`.
pub fn evaluate(
    bundle: &Bundle,
    table: &Table,
    weight: Option<&str>,
    runtime: &Runtime,
) -> Result<Scores> {
    Ok(Evaluation::new(bundle, table, weight, runtime)?.scores)
}
