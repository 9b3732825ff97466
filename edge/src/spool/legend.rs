//! What is needed to shorten a bundle's codes and print its results.

use std::sync::Arc;

use sidewire_model::Bits;

/// The spool keeps it, so a backlog needs no files of the bundle that made it. Without it, as
/// after damage, the samples are still sent: whole, and printed without their labels.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Legend {
    pub(crate) bits: Bits,
    pub(crate) labels: Arc<[String]>,
}
