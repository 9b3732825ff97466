//! The cloud's graphs for several sensors. `stages/joint` has the rule.
//!
//! A head reads each sensor's code in turn: k values, then k flags. An absent sensor has only zeros.

use super::{
    builder::{Builder, Wire},
    network::Network,
};

/// What reads one sensor's code.
pub(crate) struct SensorHead {
    pub(crate) lift: Network,
    /// e.
    pub(crate) expert: Network,
    pub(crate) mix: Network,
}

/// Its side table is 1 + gate(s), then d(s, y), then the logits of P(y|s).
pub(crate) struct JointHead {
    pub(crate) sensors: Vec<SensorHead>,
    pub(crate) k: usize,
    pub(crate) lift_width: usize,
    /// w0.
    pub(crate) alone: Network,
    /// w.
    pub(crate) joint: Network,
    /// ln P(y).
    pub(crate) log_shares: Vec<f32>,
    /// From every sensor's flags to a weight for each term: each expert, ln P(y), the term of w, and
    /// ln P(y|s).
    pub(crate) weights_with_side: Network,
    /// The same, with the term of w0, and without the last.
    pub(crate) weights_without_side: Network,
}

/// What both heads make of the codes.
struct SensorTerms {
    /// Each expert's logits, and then ln P(y).
    terms: Vec<Wire>,
    /// h.
    factor: Wire,
    flags: Wire,
}

impl JointHead {
    fn classes(&self) -> usize {
        self.log_shares.len()
    }

    pub(crate) fn table_width(&self) -> usize {
        self.lift_width + 2 * self.classes()
    }

    fn evidence(&self, graph: &mut Builder) -> SensorTerms {
        let k = self.k;
        let codes = graph.input("code", self.sensors.len() * 2 * k);
        let mut terms = Vec::new();
        let mut flags = Vec::new();
        let mut product = graph.numbers(&[1], &[1.0]);
        for (position, sensor) in self.sensors.iter().enumerate() {
            let code = graph.columns(&codes, position * 2 * k..(position + 1) * 2 * k);
            let present = graph.columns(&code, [k]);
            flags.push(graph.columns(&code, k..2 * k));

            let lifted = sensor.lift.write(graph, &code);
            let logits = sensor.expert.write(graph, &lifted);
            terms.push(graph.op("Mul", &[&logits, &present]));
            let mixed = sensor.mix.write(graph, &lifted);
            let bounded = graph.op("Tanh", &[&mixed]);
            let masked = graph.op("Mul", &[&bounded, &present]);
            let factor = graph.by("Add", &masked, &[1.0]);
            product = graph.op("Mul", &[&factor, &product]);
        }
        terms.push(graph.numbers(&[1, self.classes()], &self.log_shares));
        SensorTerms { terms, factor: product, flags: graph.concat(&flags) }
    }

    /// The sum of `terms`, each times its column of `weights`.
    fn blend(graph: &mut Builder, terms: &[Wire], weights: &Wire) -> Wire {
        let weighted = terms.iter().enumerate().map(|(position, term)| {
            let weight = graph.columns(weights, [position]);
            graph.op("Mul", &[term, &weight])
        });
        let weighted: Vec<Wire> = weighted.collect();
        graph.op("Sum", &Vec::from_iter(&weighted))
    }

    pub(crate) fn without_side(&self) -> Vec<u8> {
        let mut graph = Builder::default();
        let SensorTerms { mut terms, factor, flags } = self.evidence(&mut graph);
        terms.push(self.alone.write(&mut graph, &factor));
        let weights = self.weights_without_side.write(&mut graph, &flags);
        let logits = Self::blend(&mut graph, &terms, &weights);
        let probabilities = graph.op("Softmax", &[&logits]);
        graph.finish(&probabilities, "probabilities", self.classes())
    }

    pub(crate) fn with_side(&self) -> Vec<u8> {
        let mut graph = Builder::default();
        let SensorTerms { mut terms, factor, flags } = self.evidence(&mut graph);
        let table = graph.input("table", self.table_width());
        let prior_start = self.lift_width + self.classes();
        let gate = graph.columns(&table, 0..self.lift_width);
        let offset = graph.columns(&table, self.lift_width..prior_start);
        let prior = graph.columns(&table, prior_start..self.table_width());

        let gated = graph.op("Mul", &[&factor, &gate]);
        let joint = self.joint.write(&mut graph, &gated);
        terms.extend([graph.op("Add", &[&joint, &offset]), prior.clone()]);
        let weights = self.weights_with_side.write(&mut graph, &flags);
        let blended = Self::blend(&mut graph, &terms, &weights);

        // With no features, the answer is P(y|s).
        let features = graph.reduce("ReduceSum", &flags, 1, true);
        let has_any = graph.clip(&features, 0.0, 1.0);
        let step = graph.op("Sub", &[&blended, &prior]);
        let step = graph.op("Mul", &[&step, &has_any]);
        let logits = graph.op("Add", &[&prior, &step]);
        let probabilities = graph.op("Softmax", &[&logits]);
        graph.finish(&probabilities, "probabilities", self.classes())
    }
}
