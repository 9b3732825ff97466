//! Writes a network's layers as calls to the kernels. `signals.rs` has those of windows and sound.

use sidewire_model::Quantiser;

use super::{
    constants::{Constants, Word},
    program::{Place, Program, call},
};
use crate::{
    error::{Error, Result},
    export::{Activation, Entries, Layer, LogMel, Network, Standardise, Weights},
};

/// The kernel multiplies blocks of this many inputs by as many outputs.
pub(super) const BLOCK: usize = 4;
/// A dense layer reads up to this many runs of inputs where they are. More are gathered first.
const MOST_RUNS: usize = 4;

pub(super) struct Writer {
    pub(super) program: Program,
    pub(super) constants: Constants,
    /// Either every matrix has 8-bit weights, or none has.
    pub(super) has_byte_weights: bool,
    /// The largest input with which no sum of any layer so far overflows 32 bits.
    pub(super) most_level: i32,
    /// The inputs of the widest layer so far, with their padding.
    pub(super) levels: usize,
    pub(super) multiply_adds: usize,
    pub(super) has_window: bool,
    pub(super) log_mel: Option<LogMel>,
}

/// The expressions for a trained layer's constants.
pub(super) struct Matrix {
    pub(super) weights: String,
    pub(super) units: String,
}

fn runs(row: &[Place]) -> Vec<&[Place]> {
    row.chunk_by(|a, b| a.plus(1) == *b).collect()
}

fn scales(weights: &Weights) -> Vec<f32> {
    match &weights.entries {
        Entries::Floats(_) => vec![1.0; weights.columns],
        Entries::Bytes { scales, .. } => scales.clone(),
    }
}

impl Writer {
    pub(super) fn new(constants: Constants) -> Self {
        Self {
            program: Program::default(),
            constants,
            has_byte_weights: false,
            most_level: i16::MAX.into(),
            levels: BLOCK,
            multiply_adds: 0,
            has_window: false,
            log_mel: None,
        }
    }

    /// From the sample, which is at `row`, to `code`.
    pub(super) fn write_encoder(
        &mut self,
        f: &Network,
        row: Vec<Place>,
        quantiser: Quantiser,
    ) -> Result<()> {
        let features = self.write(f, row)?;
        let features = self.side_by_side(&features);
        call!(self.program, "pack", "code", features, quantiser.k, quantiser.bits.code_bits(1));
        Ok(())
    }

    /// Returns where the outputs are.
    fn write(&mut self, network: &Network, mut row: Vec<Place>) -> Result<Vec<Place>> {
        let mut layers = &network.layers[..];
        loop {
            (row, layers) = match layers {
                [] => return Ok(row),
                [Layer::Standardise(scaling), Layer::Window(window), rest @ ..] => {
                    (self.window(scaling, *window, &row), rest)
                }
                [Layer::Standardise(scaling), Layer::Trend(trend), rest @ ..] => {
                    (self.trend(scaling, *trend, &row), rest)
                }
                [layer, rest @ ..] => (self.write_layer(layer, &row)?, rest),
            };
        }
    }

    fn write_layer(&mut self, layer: &Layer, row: &[Place]) -> Result<Vec<Place>> {
        Ok(match layer {
            Layer::Columns(positions) => positions.iter().map(|&at| row[at]).collect(),
            Layer::Transpose { columns, .. } => {
                let column = |column| row.iter().skip(column).step_by(*columns).copied();
                (0..*columns).flat_map(column).collect()
            }
            Layer::Branches(branches) => {
                let outputs = branches.iter().map(|branch| self.write(branch, row.to_vec()));
                outputs.collect::<Result<Vec<_>>>()?.concat()
            }
            Layer::IsMissing => self.each_number("flag_missing", row),
            Layer::Tanh => self.each_number("squash", row),
            Layer::Standardise(scaling) if scaling.centres.len() == row.len() => {
                self.standardise(scaling, row)
            }
            Layer::Ramps { centres, slopes, height } => self.ramps(centres, slopes, *height, row),
            Layer::Embed(table) => self.embed(table, row.len()),
            Layer::Dense { weights, bias, activation: Activation::Linear } => {
                self.dense(weights, bias, "LINEAR", row)
            }
            Layer::Dense { weights, bias, activation: Activation::Relu } => {
                self.dense(weights, bias, "RELU", row)
            }
            Layer::Symbol { bits } => {
                let scores = self.side_by_side(row);
                let out = self.program.reserve(*bits);
                call!(self.program, "spell_best", out, scores, *bits);
                out.onwards(*bits)
            }
            Layer::LogMel(log_mel) => self.log_mel(*log_mel),
            Layer::Listener(listener) => self.listener(listener, row[0]),
            _ => {
                return Err(Error::Setting("f has a layer that the C export does not know".into()));
            }
        })
    }

    /// Where the numbers of `row` are, one after another. They are copied if they must be.
    fn side_by_side(&mut self, row: &[Place]) -> Place {
        if runs(row).len() == 1 {
            return row[0];
        }
        let out = self.program.reserve(row.len());
        let mut next = out;
        for part in row.chunk_by(|a, b| a.buffer == b.buffer) {
            if runs(part).len() == 1 {
                call!(self.program, "copy", next, part[0], part.len());
            } else {
                let name = self.constants.numbered("positions");
                let positions = self.constants.counts(&name, part.iter().map(|place| place.at));
                call!(
                    self.program,
                    "gather",
                    next,
                    Place { at: 0, ..part[0] },
                    &positions,
                    part.len()
                );
            }
            next = next.plus(part.len());
        }
        out
    }

    fn each_number(&mut self, kernel: &'static str, row: &[Place]) -> Vec<Place> {
        let values = self.side_by_side(row);
        let out = self.program.reserve(row.len());
        call!(self.program, kernel, out, values, row.len());
        out.onwards(row.len())
    }

    fn standardise(&mut self, scaling: &Standardise, row: &[Place]) -> Vec<Place> {
        let scales = scaling.centres.iter().zip(&scaling.gains);
        let scales = scales.map(|(&centre, &gain)| [centre, gain].map(Word::Float));
        let scales = self.constants.table("scale", &self.constants.numbered("scales"), scales);
        let values = self.side_by_side(row);
        let out = self.program.reserve(row.len());
        call!(self.program, "standardise", out, values, row.len(), &scales, scaling.reach);
        out.onwards(row.len())
    }

    /// A table's numbers are standardised together, so `row` is all in one buffer.
    fn ramps(&mut self, centres: &[f32], slopes: &[f32], height: f32, row: &[Place]) -> Vec<Place> {
        let ramp = |at: usize| {
            [Word::Count(row[at].at), Word::Float(centres[at]), Word::Float(slopes[at])]
        };
        let ramps = self.constants.table(
            "ramp",
            &self.constants.numbered("ramps"),
            (0..row.len()).map(ramp),
        );
        let out = self.program.reserve(row.len());
        call!(
            self.program,
            "climb_ramps",
            out,
            Place { at: 0, ..row[0] },
            row.len(),
            &ramps,
            height
        );
        out.onwards(row.len())
    }

    /// f has one such layer, which reads every slot of the sample.
    fn embed(&mut self, table: &Weights, slots: usize) -> Vec<Place> {
        let width = table.columns;
        let count = table.rows * width;
        let positions = (0..count.next_multiple_of(BLOCK)).map(|at| (at < count).then_some(at));
        let weights = self.constants.weights(table, &positions.collect::<Vec<_>>());
        let scales = self.constants.floats(&self.constants.numbered("scales"), &scales(table));
        let out = self.program.reserve(width);
        call!(self.program, "embed", out, width, "x", "model.slots", slots, &weights, &scales);
        out.onwards(width)
    }

    /// Stores a matrix that the kernel `dense` will apply so many `times` to each sample.
    pub(super) fn matrix(&mut self, weights: &Weights, bias: &[f32], times: usize) -> Matrix {
        let Weights { rows: inputs, columns: outputs, .. } = *weights;
        self.multiply_adds += times * inputs * outputs;
        self.levels = self.levels.max(inputs.next_multiple_of(BLOCK));
        if let Entries::Bytes { bytes, .. } = &weights.entries {
            self.has_byte_weights = true;
            for output in 0..outputs {
                let own = bytes.iter().skip(output).step_by(outputs);
                let total: i32 = own.map(|&weight| i32::from(weight).abs()).sum();
                self.most_level = self.most_level.min(i32::MAX / total.max(1));
            }
        }

        let mut positions = Vec::new();
        for first_output in (0..outputs).step_by(BLOCK) {
            for first_input in (0..inputs).step_by(BLOCK) {
                for output in first_output..first_output + BLOCK {
                    let position = |input| {
                        (input < inputs && output < outputs).then_some(input * outputs + output)
                    };
                    positions.extend((first_input..first_input + BLOCK).map(position));
                }
            }
        }
        let units = scales(weights)
            .into_iter()
            .zip(bias)
            .map(|(scale, &bias)| [scale, bias].map(Word::Float));
        let padding = std::iter::repeat([Word::Float(0.0); 2]);
        let units = units.chain(padding).take(outputs.next_multiple_of(BLOCK));
        Matrix {
            weights: self.constants.weights(weights, &positions),
            units: self.constants.table("unit", &self.constants.numbered("units"), units),
        }
    }

    /// The inputs become levels before the outputs are written, so the two can share memory.
    fn dense(
        &mut self,
        weights: &Weights,
        bias: &[f32],
        activation: &str,
        row: &[Place],
    ) -> Vec<Place> {
        let mut row = row.to_vec();
        if runs(&row).len() > MOST_RUNS {
            row = self.side_by_side(&row).onwards(row.len());
        }
        for (number, run) in runs(&row).into_iter().enumerate() {
            let so_far = if number == 0 { "0.0f" } else { "step" };
            call!(self.program, "step = level_step", run[0], run.len(), so_far);
        }
        let mut filled = 0;
        for run in runs(&row) {
            call!(
                self.program,
                "to_levels",
                &format!("levels + {filled}"),
                run[0],
                run.len(),
                "step"
            );
            filled += run.len();
        }

        let outputs = bias.len();
        let Matrix { weights, units } = self.matrix(weights, bias, 1);
        let out = self.program.reserve(outputs.next_multiple_of(BLOCK));
        call!(
            self.program,
            "dense",
            out,
            outputs,
            "levels",
            filled,
            "step",
            &weights,
            &units,
            activation
        );
        out.onwards(outputs)
    }
}
