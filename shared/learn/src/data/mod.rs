//! A task's rows as numbers, and their split. Nothing here trains.

mod columns;
mod condenser;
mod dataset;
mod encoding;
mod expected;
mod labels;
mod measured;
mod neighbours;
mod rows;
mod sensors;
mod sounds;
mod split;
mod stretches;
mod task;

pub(crate) use columns::Hints;
pub(crate) use condenser::records_at_once;
pub(crate) use dataset::Dataset;
pub(crate) use encoding::Labelled;
pub(crate) use rows::{Partition, Rows};
pub(crate) use sensors::SensorData;
pub use task::{Task, Validation};
