//! Both halves of a bundle, run as the edge and the cloud run them.

use sidewire_model::{
    Bundle, Decoder, Encoder, Quantiser, Rung, RungScore, Runtime, Scores, SideTable,
};

use crate::{data::EncodedRows, error::Result, target::Outcome};

/// A bundle, with labelled rows to run it on.
pub(crate) struct Deployed<'a> {
    rows: &'a EncodedRows,
    quantiser: Quantiser,
    features: Vec<f32>,
    tables: Vec<SideTable>,
    decoder: Decoder,
}

impl<'a> Deployed<'a> {
    pub(crate) fn new(bundle: &Bundle, rows: &'a EncodedRows, runtime: &Runtime) -> Result<Self> {
        let decoder = Decoder::new(bundle, runtime)?;
        Ok(Self {
            rows,
            quantiser: bundle.manifest().quantiser,
            features: Encoder::new(bundle, runtime)?.features(&rows.x)?,
            tables: decoder.side_tables(&rows.side)?,
            decoder,
        })
    }

    pub(crate) fn outcome(&self, rung: Rung) -> Result<Outcome> {
        let mut codes = Vec::new();
        for features in self.features.chunks(self.quantiser.k) {
            self.quantiser.pack(features, rung, &mut codes);
        }
        let bytes = self.quantiser.bytes(rung);
        let samples = self.tables.iter().enumerate().map(|(row, table)| {
            Ok((self.quantiser.code(&codes[row * bytes..][..bytes], rung)?, Some(table)))
        });
        let posteriors = self.decoder.decode(&samples.collect::<Result<Vec<_>>>()?)?;
        Ok(Outcome::new(&posteriors, &self.rows.labels, &self.rows.weights))
    }

    pub(crate) fn scores(&self) -> Result<Scores> {
        let rungs = self.quantiser.rungs().map(|rung| {
            let outcome = self.outcome(rung)?;
            Ok(RungScore {
                k: rung.k(),
                bytes: self.quantiser.bytes(rung),
                accuracy: outcome.accuracy,
                log_loss: outcome.log_loss,
                ece: outcome.ece(),
            })
        });
        let side_only = self.outcome(Rung::NONE)?;
        Ok(Scores {
            samples: side_only.samples as u64,
            side_only: side_only.accuracy,
            rungs: rungs.collect::<Result<_>>()?,
        })
    }
}
