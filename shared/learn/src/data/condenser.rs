//! Turns each sound into its spectrogram as its row is read, so that no table of raw samples is held.

use sidewire_data::Record;
use sidewire_model::{Field, Graph, Kind, Runtime, Schema};

use crate::{
    error::Result,
    export::{Layer, LogMel, Network, Port},
};

/// The numbers of raw rows that are held at once.
const MANY_NUMBERS: usize = 1 << 20;

/// The records that are encoded at once.
pub(crate) fn records_at_once(schema: &Schema) -> usize {
    (MANY_NUMBERS / schema.width()).max(1)
}

/// The columns of X or of S, as a bundle reads them and as training holds them.
pub(crate) struct Condenser {
    pub(crate) raw: Schema,
    /// As `raw`, but each sound is the output of its [`LogMel`].
    pub(crate) condensed: Schema,
    /// From a raw row to a condensed one. Without sounds, it has no layers.
    pub(crate) network: Network,
    /// Runs `network`, if there are sounds.
    graph: Option<Graph>,
}

impl Condenser {
    pub(super) fn new(raw: Schema) -> Result<Self> {
        let mut condensed = raw.clone();
        if raw.fields.iter().all(|field| field.sound.is_none()) {
            return Ok(Self { raw, condensed, network: Network::default(), graph: None });
        }
        let mut branches = Vec::new();
        let mut start = 0;
        for field in &mut condensed.fields {
            let end = start + Field::width(field);
            let mut branch = Network::columns(start..end);
            if let Some(log_mel) = field.sound.map(LogMel::for_clips) {
                field.kind = Kind::Array { shape: vec![log_mel.outputs()] };
                branch = branch.then(Layer::LogMel(log_mel));
            }
            branches.push(branch);
            start = end;
        }

        let network = Network::from(Layer::Branches(branches));
        let input = Port { name: "raw", width: raw.width() };
        let output = Port { name: "condensed", width: condensed.width() };
        let onnx = network.to_onnx(input, output);
        let graph = Runtime::TRACT.load("the spectrogram", &onnx, &[input.width], output.width)?;
        Ok(Self { raw, condensed, network, graph: Some(graph) })
    }

    /// The condensed rows of `records`, one after another.
    pub(super) fn encode(&self, records: &[&Record]) -> Result<Vec<f32>> {
        let Some(graph) = &self.graph else {
            return Ok(self.raw.encode_all(records.iter().copied())?);
        };
        records
            .first()
            .map_or(Ok(()), |first| self.condensed.check_memory(first, records.len()))?;
        let mut rows = Vec::with_capacity(records.len() * self.condensed.width());
        for some in records.chunks(records_at_once(&self.raw)) {
            rows.extend(graph.run(&[&self.raw.encode_all(some.iter().copied())?])?);
        }
        Ok(rows)
    }
}
