//! Objectives, networks, training, export, sweeps and analysis.
//!
//! [`train_with`] turns a [`Task`] into a bundle. [`Nesting`] is the paper's H-score family.
//!
//! Imports run one way: `pipeline`, `refit`, `sweep` and `analysis`; `stages`; `evaluate`; `data`, `target`
//! and `extractors`; `layers`; `export`.

mod analysis;
mod data;
mod error;
mod evaluate;
mod export;
mod extractors;
mod hscore;
mod layers;
mod linear;
mod pipeline;
mod refit;
mod report;
mod settings;
mod stages;
mod sweep;
mod target;

pub use analysis::{
    Analysis, Category, ChiSquared, Coordinates, Estimator, Exact, Function, Information, Question,
};
pub use data::{Task, Validation};
pub use error::{Error, Result};
pub use evaluate::{Contributions, Evaluation, Figures, Verdict, evaluate};
pub use export::{CLibrary, COptions};
pub use hscore::Nesting;
pub use pipeline::{train, train_with};
pub use refit::{LateLabel, Refit};
pub use report::TextTable;
pub use settings::{LetterCase, Recipe, SensorColumns, Settings};
pub use sweep::{
    Glimpse, Link, LinkUse, Meter, Method, Plan, Rival, Summary, Sweep, SweepMethod, sweep,
    train_beside_x_alone,
};
pub use target::ClassScore;
