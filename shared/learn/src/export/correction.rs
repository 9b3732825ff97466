//! A head with a correction on its answer:
//!
//! ```text
//! q(y)  ~  (p(y) + floor)^a(y) exp( r(code, table, p)(y) )
//! ```
//!
//! p is the old head's answer, carried over to the new labels.

use prost::Message;
use tract_onnx::pb;

use super::{builder::Builder, network::Network};
use crate::error::{Error, Result};

/// Whatever the old head rules out, the correction can still answer.
pub(crate) const FLOOR: f32 = 1e-4;

pub(crate) struct CorrectedHead {
    /// From the old head's probabilities to p.
    pub(crate) carry: Network,
    /// a.
    pub(crate) powers: Vec<f32>,
    /// r. It reads the old head's inputs, and then p.
    pub(crate) residual: Network,
}

impl CorrectedHead {
    /// `old` is the graph of a head.
    pub(crate) fn to_onnx(&self, old: &[u8]) -> Result<Vec<u8>> {
        let foreign = || Error::Setting("the bundle's head was not written by Sidewire".into());
        let mut graph =
            pb::ModelProto::decode(old).ok().and_then(|model| model.graph).ok_or_else(foreign)?;
        let answer = format!("answer{}", graph.node.len());
        graph.node.last_mut().ok_or_else(foreign)?.output = vec![answer.clone()];
        graph.output.clear();
        let mut inputs: Vec<String> = graph.input.iter().map(|input| input.name.clone()).collect();
        let mut graph = Builder { graph, ..Builder::default() };

        let carried = self.carry.write(&mut graph, &answer);
        let floored = graph.by("Add", &carried, &[FLOOR]);
        let logs = graph.op("Log", &[&floored]);
        let kept = graph.by("Mul", &logs, &self.powers);
        inputs.push(carried);
        let inputs = graph.concat(&inputs);
        let residual = self.residual.write(&mut graph, &inputs);
        let logits = graph.op("Add", &[&kept, &residual]);
        let probabilities = graph.op("Softmax", &[&logits]);
        Ok(graph.finish(&probabilities, "probabilities", self.powers.len()))
    }
}
