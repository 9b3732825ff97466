//! P(Y|S).

use super::{
    classifier::{Classifier, Inputs},
    descent::Length,
    study::{Stream, Study, Trained},
};
use crate::{error::Result, layers::Rng};

pub(super) const LENGTH: Length = Length::new(80.0, 300..=2500).costing(5).or_short(0.4);
pub(super) const LAST_STEPS: Length = Length::new(20.0, 100..=600).costing(5).or_short(0.4);

pub(crate) fn train(study: &Study, rng: &mut Rng) -> Result<Trained<Classifier>> {
    let stage = study.stage("P(Y|S)", LENGTH);
    let validated =
        Classifier::train(study, Inputs::Side, study.regularisation.narrow(), stage, rng)?;
    study.finish(validated, |validated, all| {
        let stage = study.stage("P(Y|S), on all rows", LAST_STEPS).gentle();
        validated.finished(study, stage, all, &mut study.rng(Stream::DiscriminatorLastSteps))
    })
}
