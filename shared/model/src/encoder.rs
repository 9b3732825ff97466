use crate::{Bundle, Graph, Quantiser, Result, Rung, Runtime};

/// The device's half: rows of X to codes.
#[derive(Debug)]
pub struct Encoder {
    graph: Graph,
    quantiser: Quantiser,
}

impl Encoder {
    /// Loads the bundle's f. Of several sensors, choose one first with [`Bundle::for_sensor`].
    pub fn new(bundle: &Bundle, runtime: &Runtime) -> Result<Self> {
        let manifest = bundle.manifest();
        if manifest.sensor().is_none() {
            // It fails, with their names, if there are several sensors.
            manifest.for_sensor(None)?;
        }
        let name = manifest.edge_file();
        let quantiser = manifest.quantiser;
        let graph =
            runtime.load(&name, bundle.graph(&name)?, &[manifest.x.width()], quantiser.k)?;
        Ok(Self { graph, quantiser })
    }

    /// All k features of each row that the schema encoded, before quantisation.
    pub fn features(&self, rows: &[f32]) -> Result<Vec<f32>> {
        self.graph.run(&[rows])
    }

    /// The rows' codes at `rung`, one after another.
    pub fn codes(&self, rows: &[f32], rung: Rung) -> Result<Vec<u8>> {
        let mut codes = Vec::new();
        for features in self.features(rows)?.chunks(self.quantiser.k) {
            self.quantiser.pack(features, rung, &mut codes);
        }
        Ok(codes)
    }
}
