//! Results as the monitor reads them: many at once, and only what it counts.

use sidewire_model::{BundleId, EncoderId};
use sidewire_service::delivery::Answer;

use super::{page::Position, run::Run};

/// One skim reads about this many.
pub(super) const RESULTS_A_SKIM: usize = 8192;

pub(crate) struct Glance<'a> {
    /// Of the cursor after it, or after the run that it ends with.
    pub(crate) position: Position,
    pub(crate) device: &'a str,
    pub(crate) time: i64,
    pub(crate) bundle: BundleId,
    /// What made the code, at least where the bundle has several sensors.
    pub(crate) encoder: Option<EncoderId>,
    pub(crate) k: u32,
    pub(crate) code: &'a [u8],
    pub(crate) is_suspect: bool,
    /// Without its side time and sensors, and a number without its interval.
    pub(crate) answer: &'a Answer,
    /// Empty unless the answer is a class.
    pub(crate) label: &'a str,
}

/// How far a skim has got.
pub(crate) struct Skimmed {
    pub(crate) cursor: String,
    pub(crate) end: bool,
}

impl Run {
    /// `position` is after the run.
    pub(super) fn glances(&self, position: Position) -> impl Iterator<Item = Glance<'_>> {
        let Self { source, batch, answers, .. } = self;
        answers.each.iter().enumerate().map(move |(index, answer)| Glance {
            position,
            device: &source.device,
            time: batch.times[index],
            bundle: answers.bundle,
            encoder: batch.origin.encoder,
            k: batch.codes.k,
            code: batch.code(index),
            is_suspect: batch.suspects.get(index).is_some_and(Option::is_some),
            answer,
            label: answers.label(index).unwrap_or_default(),
        })
    }
}
