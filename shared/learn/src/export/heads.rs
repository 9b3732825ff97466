//! The cloud's graphs: the rules that turn a code and a side table into probabilities.
//!
//! A head reads a code as k values, with zeros past the rung, then k flags for those received.

use super::{
    builder::{Builder, Wire},
    network::Network,
    onnx::Port,
    weights::Weights,
};

/// `x` times the entry of `by_rung` for the rung that `code`'s flags show. `by_rung` starts with
/// that for no features, and each flag adds the step from the rung before it.
fn scale_by_rung(graph: &mut Builder, code: &Wire, x: &Wire, by_rung: &[f32]) -> Wire {
    let k = by_rung.len() - 1;
    let mut steps = vec![0.0; k];
    steps.extend(by_rung.windows(2).map(|pair| pair[1] - pair[0]));

    let steps = graph.numbers(&[2 * k, 1], &steps);
    let start = graph.numbers(&[1], &by_rung[..1]);
    let factor = graph.op("Gemm", &[code, &steps, &start]);
    graph.op("Mul", &[x, &factor])
}

/// How much each term of the refined rule counts at one rung.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RungWeights {
    /// a, of the logits of P(y|s).
    pub(crate) prior: f32,
    /// b, of lift.g0.
    pub(crate) code: f32,
    /// c, of lift.g + d.
    pub(crate) joint: f32,
    /// Of lift.g0, when it answers without S.
    pub(crate) code_alone: f32,
}

impl RungWeights {
    /// With no features, the answer is P(y|s).
    const NO_FEATURES: Self = Self { prior: 1.0, code: 0.0, joint: 0.0, code_alone: 0.0 };
}

/// The refined rule. Its side table is 1 + gate(s), then d(s, y), then the logits of P(y|s).
pub(crate) struct RefinedHead {
    pub(crate) lift: Network,
    pub(crate) lift_width: usize,
    /// g0.
    pub(crate) code: Network,
    /// w.
    pub(crate) joint: Network,
    pub(crate) classes: usize,
    /// For each rung from 1.
    pub(crate) rungs: Vec<RungWeights>,
}

impl RefinedHead {
    pub(crate) fn table_width(&self) -> usize {
        self.lift_width + 2 * self.classes
    }

    fn weigh(
        &self,
        graph: &mut Builder,
        code: &Wire,
        logits: &Wire,
        weight: fn(&RungWeights) -> f32,
    ) -> Wire {
        let weights = [RungWeights::NO_FEATURES].iter().chain(&self.rungs).map(weight);
        scale_by_rung(graph, code, logits, &weights.collect::<Vec<_>>())
    }

    pub(crate) fn without_side(&self) -> Vec<u8> {
        let mut graph = Builder::default();
        let code = graph.input("code", 2 * self.rungs.len());
        let lifted = self.lift.write(&mut graph, &code);
        let logits = self.code.write(&mut graph, &lifted);
        let logits = self.weigh(&mut graph, &code, &logits, |rung| rung.code_alone);
        let probabilities = graph.op("Softmax", &[&logits]);
        graph.finish(&probabilities, "probabilities", self.classes)
    }

    pub(crate) fn with_side(&self) -> Vec<u8> {
        let mut graph = Builder::default();
        let code = graph.input("code", 2 * self.rungs.len());
        let table = graph.input("table", self.table_width());
        let prior_start = self.lift_width + self.classes;
        let gate = graph.columns(&table, 0..self.lift_width);
        let offset = graph.columns(&table, self.lift_width..prior_start);
        let prior = graph.columns(&table, prior_start..self.table_width());

        let lifted = self.lift.write(&mut graph, &code);
        let from_code = self.code.write(&mut graph, &lifted);
        let gated = graph.op("Mul", &[&lifted, &gate]);
        let joint = self.joint.write(&mut graph, &gated);
        let joint = graph.op("Add", &[&joint, &offset]);

        let prior = self.weigh(&mut graph, &code, &prior, |rung| rung.prior);
        let from_code = self.weigh(&mut graph, &code, &from_code, |rung| rung.code);
        let joint = self.weigh(&mut graph, &code, &joint, |rung| rung.joint);
        let logits = graph.op("Sum", &[&prior, &from_code, &joint]);
        let probabilities = graph.op("Softmax", &[&logits]);
        graph.finish(&probabilities, "probabilities", self.classes)
    }
}

/// The linear rule, score(y) = P(y|s) + w(y|s) sum_i f_i(x) g_i(s, y). Its side table is P(y|s),
/// then the k numbers w(y|s) g(s, y) for each y.
pub(crate) struct LinearHead {
    /// Feature i is its received value times `scales[i]`, plus `means[i]`.
    pub(crate) scales: Vec<f32>,
    pub(crate) means: Vec<f32>,
    /// What the sum is multiplied by, for each rung from 1.
    pub(crate) stretches: Vec<f32>,
    pub(crate) classes: usize,
}

impl LinearHead {
    /// A score can be negative. It is raised to this before the scores are made to sum to 1.
    pub(crate) const LEAST_SCORE: f32 = 1e-6;

    pub(crate) fn table_width(&self) -> usize {
        self.classes * (1 + self.scales.len())
    }

    pub(crate) fn with_side(&self) -> Vec<u8> {
        let k = self.scales.len();
        let mut graph = Builder::default();
        let code = graph.input("code", 2 * k);
        let table = graph.input("table", self.table_width());

        // A flag of 1 times the mean adds it, so a feature that was not received stays 0.
        let restored = graph.by("Mul", &code, &[&self.scales[..], &self.means].concat());
        let restored = graph.reshape(&restored, &[2, k]);
        let f = graph.reduce("ReduceSum", &restored, 1, true);

        let prior = graph.columns(&table, 0..self.classes);
        let g = graph.columns(&table, self.classes..self.table_width());
        let g = graph.reshape(&g, &[self.classes, k]);
        let terms = graph.op("Mul", &[&g, &f]);
        let sum = graph.reduce("ReduceSum", &terms, 2, false);
        let sum = scale_by_rung(&mut graph, &code, &sum, &[&[1.0], &self.stretches[..]].concat());
        let scores = graph.op("Add", &[&prior, &sum]);

        let scores = graph.clip(&scores, Self::LEAST_SCORE, f32::MAX);
        let total = graph.reduce("ReduceSum", &scores, 1, true);
        let probabilities = graph.op("Div", &[&scores, &total]);
        graph.finish(&probabilities, "probabilities", self.classes)
    }
}

/// The linear rule's side table where w(y|s) = P(y|s), and g(s, y) = (h(s) * e(y)) W less its
/// mean given S.
pub(crate) struct FactoredTable {
    /// From a row of S to what `prior` and `factors` read.
    pub(crate) front: Network,
    /// P(y|s).
    pub(crate) prior: Network,
    /// h(s).
    pub(crate) factors: Network,
    /// e(y), as classes x factors.
    pub(crate) labels: Weights,
    /// W, as factors x k.
    pub(crate) mix: Weights,
}

impl FactoredTable {
    pub(crate) fn to_onnx(&self, input: Port) -> Vec<u8> {
        let classes = self.labels.rows;
        let mut graph = Builder::default();
        let row = graph.input(input.name, input.width);
        let side = self.front.write(&mut graph, &row);
        let prior = self.prior.write(&mut graph, &side);

        let factors = self.factors.write(&mut graph, &side);
        let factors = graph.reshape(&factors, &[1, self.labels.columns]);
        let labels = self.labels.write(&mut graph);
        let products = graph.op("Mul", &[&factors, &labels]);
        let mix = self.mix.write(&mut graph);
        let g = graph.op("MatMul", &[&products, &mix]);

        let metric = graph.reshape(&prior, &[classes, 1]);
        let weighted = graph.op("Mul", &[&g, &metric]);
        let mean = graph.reduce("ReduceSum", &weighted, 1, true);
        let centred = graph.op("Sub", &[&g, &mean]);
        let weighted = graph.op("Mul", &[&centred, &metric]);
        let flat = graph.op("Flatten", &[&weighted]);
        let table = graph.concat(&[prior, flat]);
        graph.finish(&table, "table", classes * (1 + self.mix.columns))
    }
}
