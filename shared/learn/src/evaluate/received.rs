//! What the cloud has of a sample, and the answer that the deployed graphs give for it.

use rayon::prelude::*;
use sidewire_model::{Decoder, Posterior, Quantiser, SideTable};

use crate::error::Result;

/// The samples in one run of a head.
const AT_ONCE: usize = 512;

#[derive(Clone)]
pub(crate) struct Received {
    /// For each sensor, those of its whole code or of a prefix. An absent sensor has none.
    pub(crate) features: Vec<Vec<f32>>,
    pub(crate) table: Option<SideTable>,
}

/// A part of a [`Received`].
pub(crate) struct Shown<'a> {
    pub(crate) features: Vec<&'a [f32]>,
    pub(crate) table: Option<&'a SideTable>,
}

impl Received {
    /// At most `ks` features of each sensor.
    pub(crate) fn cut(&self, ks: &[usize], with_side: bool) -> Shown<'_> {
        let features = self.features.iter().zip(ks).map(|(own, &k)| &own[..own.len().min(k)]);
        Shown { features: features.collect(), table: self.table.as_ref().filter(|_| with_side) }
    }

    /// Packs each sample's features, and decodes those codes.
    pub(crate) fn decode(
        decoder: &Decoder,
        quantiser: Quantiser,
        samples: &[Shown<'_>],
    ) -> Result<Vec<Posterior>> {
        let parts = samples.par_chunks(AT_ONCE).map(|samples| {
            let mut bytes = Vec::new();
            let mut places = Vec::new();
            for features in samples.iter().flat_map(|sample| &sample.features) {
                places.push(quantiser.rung(features.len()).ok().map(|rung| {
                    let start = bytes.len();
                    quantiser.pack(features, rung, &mut bytes);
                    (start..bytes.len(), rung)
                }));
            }
            let codes = places.into_iter().map(|place| {
                place.map(|(span, rung)| quantiser.code(&bytes[span], rung)).transpose()
            });
            let tables: Vec<_> = samples.iter().map(|sample| sample.table).collect();
            Ok(decoder.decode_jointly(&codes.collect::<Result<Vec<_>, _>>()?, &tables)?)
        });
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }
}
