//! From trained graphs to a bundle.

use sidewire_model::{
    Bits, Bundle, Description, Details, Graphs, Numeric, Quantiser, Schema, Scores,
    TrainingObjective,
};

use super::study::Study;
use crate::{
    error::Result,
    evaluate::{Deployed, Figures},
    export::{Network, Port},
    extractors::Extractor,
    target::Number,
};

/// The device's layers, and the other graphs of [`Graphs`].
pub(crate) struct Halves {
    pub(super) edge: Network,
    pub(super) side: Vec<u8>,
    pub(super) head: Vec<u8>,
    pub(super) code_head: Vec<u8>,
    pub(super) side_table_width: usize,
    pub(super) bits: Bits,
}

/// Figures for each feature of the H-score stage.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spectrum {
    /// corr(f, g) on held-out rows, with g centred given S.
    pub(super) correlations: Vec<f64>,
    /// Its counterpart on training rows.
    pub(super) training_sigmas: Vec<f64>,
    /// On held-out rows. Only the conditional score has them.
    pub(super) gains: Vec<f64>,
}

/// What a manifest says of the training.
pub(crate) struct Summary {
    description: Description,
    details: Details,
}

impl Study {
    /// From a raw row of X to the features, where `f` follows the front of X.
    pub(super) fn edge_network(&self, f: Network) -> Network {
        self.data.x.network.clone().then(self.x.front()).then(f)
    }

    /// `edge.onnx`.
    pub(super) fn edge_graph(&self, network: &Network) -> Vec<u8> {
        let input = Port { name: "x", width: self.data.x.raw.width() };
        network.to_onnx(input, Port { name: "features", width: self.settings.k })
    }

    pub(super) fn side_port(&self) -> Port {
        Port { name: "side", width: self.data.side.raw.width() }
    }

    /// From a raw row of S to what its towers read.
    pub(super) fn side_front(&self) -> Network {
        self.data.side.network.clone().then(self.side.front())
    }

    /// `side.onnx`, where `table` follows the front of S.
    pub(super) fn side_graph(&self, table: Network, width: usize) -> Vec<u8> {
        self.side_front().then(table).to_onnx(self.side_port(), Port { name: "table", width })
    }
}

impl Halves {
    fn graphs(self, study: &Study) -> Graphs {
        let Self { edge, side, head, code_head, .. } = self;
        Graphs { edge: study.edge_graph(&edge), side, head, code_head }
    }
}

fn extractor_names(schema: &Schema, has_backbone: bool) -> Vec<String> {
    let extractors = Extractor::of_fields(schema, has_backbone);
    extractors.into_iter().map(|extractor| extractor.name().to_owned()).collect()
}

impl Summary {
    /// Scores `validated`, which has never seen a held-out row, on those rows.
    pub(crate) fn measure(
        study: &Study,
        objective: TrainingObjective,
        validated: Halves,
    ) -> Result<Self> {
        let data = &study.data;
        let mut description = Description {
            objective: objective.rule(),
            x: data.x.raw.clone(),
            side: data.side.raw.clone(),
            window: data.window,
            label: data.target.column.clone(),
            labels: data.target.labels.clone(),
            quantiser: Quantiser { k: study.settings.k, bits: validated.bits },
            side_table_width: validated.side_table_width,
            correlations: Vec::new(),
            training_sigmas: Vec::new(),
            validation: Scores::default(),
        };
        let mut details = Details::default();
        details.objective = Some(objective);
        details.code_bits = study.code_bits;
        details.held_out = Some(data.split.description.clone());
        details.max_gap_ms = data.max_gap.map(|gap| gap.as_millis() as u64);
        details.side_window.clone_from(&data.side_window);
        details.window_key.clone_from(&data.window_key);
        details.x_extractors = extractor_names(&data.x.raw, study.has_backbone);
        details.side_extractors = extractor_names(&data.side.raw, false);

        let bundle = Bundle::new(description.clone(), validated.graphs(study))?;
        let held_out = data.held_out_records.labelled();
        let mut deployed = Deployed::new(&bundle, &data.target, held_out, &study.runtime)?;
        let tails = deployed.calibrate_intervals()?;
        match deployed.figures()? {
            Figures::Classes { scores, chance } => {
                description.validation = scores;
                details.chance = chance;
            }
            Figures::Number(errors) => {
                description.validation.samples = errors.samples;
                details.numeric = data.target.number.as_ref().map(|Number { field, knots }| {
                    let mut numeric = Numeric::new(field.clone(), knots.clone());
                    numeric.tails = tails;
                    numeric.validation = errors;
                    numeric
                });
            }
        }
        Ok(Self { description, details })
    }

    pub(crate) fn bundle(
        mut self,
        study: &Study,
        finished: Halves,
        spectrum: &Spectrum,
    ) -> Result<Bundle> {
        self.description.correlations.clone_from(&spectrum.correlations);
        self.description.training_sigmas.clone_from(&spectrum.training_sigmas);
        self.details.gains.clone_from(&spectrum.gains);
        let layers = finished.edge.stored()?;
        Ok(Bundle::with_layers(self.description, self.details, finished.graphs(study), layers)?)
    }
}
