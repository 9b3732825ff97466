//! One bundle beside its rivals, without a sweep's files.

use sidewire_data::Table;
use sidewire_model::{Bundle, Runtime};

use super::{
    method::SweepMethod,
    trials::{Trials, planned_work},
};
use crate::{
    data::{Dataset, Task},
    error::Result,
    extractors::Pretrained,
    pipeline::{Pipeline, open_backbone},
    settings::{Recipe, Settings},
};

/// Something else that a device could send.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct Rival {
    /// A sample's, compressed if it is all of X.
    pub bits: f64,
    /// On the test rows.
    pub accuracy: f64,
}

/// What the demo shows. It is no part of this crate's interface, and can change.
#[doc(hidden)]
#[derive(Debug)]
pub struct Glimpse {
    pub bundle: Bundle,
    /// One for each of the methods that were asked for.
    pub rivals: Vec<Rival>,
}

impl Glimpse {
    /// Trains by `refined`, and each of `rivals` as a sweep does.
    pub fn new(
        task: &Task,
        test: &Table,
        settings: &Settings,
        rivals: &[SweepMethod],
    ) -> Result<Self> {
        let recipe = &Recipe::from(settings.clone());
        let backbone = open_backbone(recipe)?;
        let data = Dataset::new(task, Some(test), recipe, backbone.as_deref())?;
        let runtime = &Runtime::TRACT;
        let pretrained = backbone.as_ref().map(|backbone| Pretrained { backbone, runtime });
        let methods = [&[SweepMethod::Refined], rivals].concat();
        let trials = Trials::new(Pipeline::new(data, recipe, pretrained, |study| {
            planned_work(study, &methods)
        })?);

        let bundle = trials.pipeline.with_drift(trials.refined(settings.bits)?)?;
        let mut measured = Vec::new();
        for &method in rivals {
            let points = trials.run(method, settings.bits)?.points;
            measured.extend(
                points.first().map(|point| Rival {
                    bits: point.sent_bits(),
                    accuracy: point.outcome.score(),
                }),
            );
        }
        Ok(Self { bundle, rivals: measured })
    }
}

/// Trains by `refined`, and also gives the accuracy on `test` of a classifier that sees X alone.
pub fn train_beside_x_alone(
    task: &Task,
    test: &Table,
    settings: &Settings,
) -> Result<(Bundle, f64)> {
    let Glimpse { bundle, rivals } = Glimpse::new(task, test, settings, &[SweepMethod::XOnly])?;
    Ok((bundle, rivals[0].accuracy))
}
