//! Fits the weights of the refined rule's terms for each rung, on held-out rows.

use super::student::{Logits, Student};
use crate::{
    error::Result,
    export::RungWeights,
    stages::{classifier::Classifier, study::Study},
};

/// The logits of this many rungs are held at once.
const RUNGS_AT_ONCE: usize = 8;

impl Student {
    /// One entry for each rung from 1. Neither the student nor `discriminator` may have seen a
    /// held-out row.
    pub(crate) fn calibrate(
        &self,
        study: &Study,
        discriminator: &Classifier,
    ) -> Result<Vec<RungWeights>> {
        let rows = &study.checked.indices;
        let from_side = discriminator.logits(study, rows)?;
        let mut calibration = Vec::new();
        for rungs in (1..=self.coding.k).collect::<Vec<_>>().chunks(RUNGS_AT_ONCE) {
            for Logits { with_side, without_side } in self.logits(study, rows, rungs)? {
                let terms: [&[f32]; 3] = [&from_side, &without_side, &with_side];
                let [prior, code, joint] = study.calibrator.blend(terms, [0.0, 0.0, 1.0]);
                let code_alone = study.calibrator.sharpness(&without_side);
                calibration.push(RungWeights { prior, code, joint, code_alone });
            }
        }
        Ok(calibration)
    }
}
