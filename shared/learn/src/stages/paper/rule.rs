//! The paper's inference rule, on the H-score stage's own features:
//!
//! ```text
//! score(y) = P(y|s) (1 + sum_{i <= k} f_i(x) g_i(s, y))                              (32)
//! ```

use sidewire_model::Bits;

use super::modes::{FACTORS, PaperModes};
use crate::{
    error::Result,
    export::{FactoredTable, Layer, LinearHead, Network},
    layers::frozen,
    linear::Spread,
    stages::{classifier::Classifier, code_head, halves::Halves, study::Study},
};

/// The half-width of the quantiser, in deviations, that loses least of a standardised feature.
fn best_reach(values: impl Iterator<Item = f32> + Clone, weights: &[f64], bits: Bits) -> f32 {
    if bits.cells().is_none() {
        return 1.0;
    }
    let error = |reach: f32| -> f64 {
        let squares =
            values.clone().map(|value| (bits.round(value / reach) * reach - value).powi(2));
        squares.zip(weights).map(|(square, weight)| f64::from(square) * weight).sum()
    };
    let reaches = (4..40).map(|quarters| quarters as f32 / 4.0);
    let tried = reaches.map(|reach| (reach, error(reach)));
    tried.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1.0, |(reach, _)| reach)
}

impl PaperModes {
    /// What maps each feature onto the quantiser's range of -1 to 1.
    fn quantiser_scales(&self, study: &Study, bits: Bits) -> Result<Vec<Spread>> {
        let mut spreads = self.spreads(study)?;
        let train = study.train().thinned(20_000);
        let standard = self.f(&spreads)?.infer(&[study.x()], &train.indices)?;
        for (feature, spread) in spreads.iter_mut().enumerate() {
            let values = standard.iter().copied().skip(feature).step_by(study.settings.k);
            spread.deviation *= f64::from(best_reach(values, &train.weights, bits));
        }
        Ok(spreads)
    }

    pub(crate) fn halves(
        &self,
        study: &Study,
        discriminator: &Classifier,
        bits: Bits,
    ) -> Result<Halves> {
        let scales = self.quantiser_scales(study, bits)?;
        let f = self.f(&scales)?;
        let head = LinearHead {
            scales: scales.iter().map(|scale| scale.deviation as f32).collect(),
            means: scales.iter().map(|scale| scale.mean as f32).collect(),
            stretches: vec![1.0; scales.len()],
            classes: study.outputs(),
        };
        let factors =
            Network::columns(self.k_bar..self.k_bar + FACTORS).then(Layer::Shift(vec![1.0]));
        let table = FactoredTable {
            front: study.side_front(),
            prior: discriminator.export()?.then(Layer::Softmax),
            factors: self.side.export()?.then(factors),
            labels: frozen(&self.label_factors()?)?,
            mix: frozen(&self.mix.weight)?,
        };
        Ok(Halves {
            edges: vec![study.edge_network(0, f.export()?)],
            side: table.to_onnx(study.side_port()),
            head: head.with_side(),
            code_head: code_head::train(study, bits, |rows| Ok(f.infer(&[study.x()], rows)?))?,
            side_table_width: head.table_width(),
            bits,
        })
    }
}
