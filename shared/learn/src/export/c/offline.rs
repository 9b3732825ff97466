//! The answer without S. A short code has so few values that a table of every answer is smaller than
//! the code head, and exact.

use sidewire_model::{Basis, Bundle, CodeHead, Runtime};

use super::constants::{
    Constants,
    Word::{Count, Float},
};
use crate::error::{Error, Result};

/// Each more bit doubles the table.
const MOST_BITS: usize = 12;

pub(super) struct Offline {
    pub(super) code_bits: usize,
    pub(super) is_numeric: bool,
}

impl Offline {
    /// Stores the answers for the longest rung within `most_bits`.
    pub(super) fn new(
        bundle: &Bundle,
        most_bits: usize,
        constants: &mut Constants,
    ) -> Result<Self> {
        let manifest = bundle.manifest();
        let quantiser = manifest.quantiser;
        let feature_bits = quantiser.bits.code_bits(1);
        if feature_bits > MOST_BITS {
            return Err(Error::Setting(
                "--offline needs a quantised code. Train without --bits 32".into(),
            ));
        }
        if !(feature_bits..=MOST_BITS).contains(&most_bits) {
            return Err(Error::Setting(format!(
                "--offline-bits is {most_bits}, but it must hold a feature, which has {feature_bits}, \
                 and the limit is {MOST_BITS}"
            )));
        }
        let rung = quantiser.rung((most_bits / feature_bits).min(quantiser.k))?;
        let code_bits = quantiser.bits.code_bits(rung.k());

        let packed: Vec<[u8; 2]> = (0..1u16 << code_bits)
            .map(|prefix| (prefix << (16 - code_bits)).to_be_bytes())
            .collect();
        let codes =
            packed.iter().map(|bytes| quantiser.code(&bytes[..quantiser.bytes(rung)], rung));
        let codes = codes.collect::<Result<Vec<_>, _>>()?;
        let posteriors = CodeHead::new(bundle, &Runtime::TRACT)?.decode(codes)?;

        let is_numeric = manifest.details.numeric.is_some();
        if is_numeric {
            let estimates = posteriors.iter().filter_map(|each| {
                manifest.estimate_from(each, rung.k(), Basis::SideMissing, manifest.own_sensors())
            });
            let answers = estimates
                .map(|each| [each.value, each.low, each.high].map(|number| Float(number as f32)));
            constants.table("stored_answer", "answers", answers);
        } else {
            let starts = constants.texts("label_texts", manifest.labels.values());
            let answers = posteriors.iter().map(|each| each.best());
            let answers =
                answers.map(|(label, confidence)| [Count(starts[label]), Float(confidence)]);
            constants.table("stored_answer", "answers", answers);
        }
        Ok(Self { code_bits, is_numeric })
    }
}
