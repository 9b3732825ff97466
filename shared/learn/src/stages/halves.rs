//! From trained graphs to a bundle.

use sidewire_model::{
    Bits, Bundle, CloudGraphs, Description, Details, Quantiser, Schema, Scores, Sensor,
    SensorFiles, TrainingObjective,
};

use super::study::Study;
use crate::{
    data::SensorData,
    error::Result,
    evaluate::Deployed,
    export::{Network, Port},
    extractors::Extractor,
};

/// The devices' layers, and the graphs of [`CloudGraphs`].
pub(crate) struct Halves {
    /// For each sensor.
    pub(super) edges: Vec<Network>,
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
    /// For each gain, the position of the sensor whose feature it is.
    pub(super) owners: Vec<usize>,
}

/// What a manifest says of the training.
pub(crate) struct Summary {
    description: Description,
    details: Details,
}

impl Study {
    /// From a raw row of a sensor's X to its features, where `f` follows the front of that X.
    pub(super) fn edge_network(&self, sensor: usize, f: Network) -> Network {
        self.data.sensors[sensor].x.network.clone().then(self.sensors[sensor].front()).then(f)
    }

    /// A sensor's `edge.onnx`.
    pub(super) fn edge_graph(&self, sensor: usize, network: &Network) -> Vec<u8> {
        let input = Port { name: "x", width: self.data.sensors[sensor].x.raw.width() };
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
    fn bundle(self, study: &Study, description: Description, details: Details) -> Result<Bundle> {
        let Self { edges, side, head, code_head, .. } = self;
        let devices = edges.iter().enumerate().map(|(sensor, network)| {
            Ok(SensorFiles { edge: study.edge_graph(sensor, network), layers: network.stored()? })
        });
        let cloud = CloudGraphs { side, head, code_head };
        Ok(Bundle::of_sensors(description, details, devices.collect::<Result<_>>()?, cloud)?)
    }
}

fn extractor_names(schema: &Schema, has_backbone: bool) -> Vec<String> {
    let extractors = Extractor::of_fields(schema, has_backbone);
    extractors.into_iter().map(|extractor| extractor.name().to_owned()).collect()
}

/// A named sensor is listed. The only one is the description's X.
fn describe_sensor(data: &SensorData, description: &mut Description, details: &mut Details) {
    let max_gap_ms = data.max_gap.map(|gap| gap.as_millis() as u64);
    let extractors = extractor_names(&data.x.raw, data.has_backbone);
    let Some(name) = &data.name else {
        description.x = data.x.raw.clone();
        description.window = data.window;
        details.max_gap_ms = max_gap_ms;
        details.x_extractors = extractors;
        return;
    };
    let mut sensor = Sensor::new(name.clone(), data.x.raw.clone());
    sensor.window = data.window;
    sensor.max_gap_ms = max_gap_ms;
    sensor.x_extractors = extractors;
    details.sensors.push(sensor);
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
            x: Schema::default(),
            side: data.side.raw.clone(),
            window: None,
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
        details.side_window.clone_from(&data.side_window);
        details.window_key.clone_from(&data.window_key);
        details.side_extractors = extractor_names(&data.side.raw, false);
        for sensor in &data.sensors {
            describe_sensor(sensor, &mut description, &mut details);
        }

        let bundle = validated.bundle(study, description.clone(), details.clone())?;
        let held_out = data.held_out_records.labelled();
        let mut deployed = Deployed::new(&bundle, &data.target, held_out, &study.runtime)?;
        deployed.describe(&mut description, &mut details)?;
        details.splits = deployed.best_splits()?;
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
        for (position, sensor) in self.details.sensors.iter_mut().enumerate() {
            let own = spectrum
                .gains
                .iter()
                .zip(&spectrum.owners)
                .filter(|(_, owner)| **owner == position);
            sensor.gains = own.map(|(&gain, _)| gain).collect();
        }
        finished.bundle(study, self.description, self.details)
    }
}
