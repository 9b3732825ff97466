//! The front end for sound and vibration: the power in mel bands, frame by frame, on a log scale.
//!
//! It is measured from the clip's peak, so that a louder copy gives the same numbers. The peak
//! itself follows them, for tasks where loudness matters.

use std::f32::consts::TAU;

use serde::{Deserialize, Serialize};
use sidewire_data::ClipShape;

use super::builder::{Builder, Wire};

/// Keeps the logarithm of digital silence finite.
pub(super) const LEAST_POWER: f32 = 1e-30;
/// The mel scale is linear below about this frequency. At lower rates it falls in proportion, so
/// that slow vibration gets narrow bands too.
const KNEE_HERTZ: f32 = 700.0;
const SPEECH_RATE: u32 = 8000;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LogMel {
    rate: u32,
    pub(super) length: usize,
    /// Samples in a frame, a power of two. Frames overlap by half.
    pub(super) frame: usize,
}

/// A band's filter, in bins: 1 at its centre, and 0 so far below and above it.
pub(super) struct Triangle {
    pub(super) centre: f32,
    pub(super) below: f32,
    pub(super) above: f32,
}

impl LogMel {
    pub(crate) const BANDS: usize = 40;
    /// An output rises by 1 for this much in the natural logarithm of the power.
    pub(crate) const NATS: f32 = 6.0;
    /// The output at the peak.
    pub(crate) const PEAK: f32 = 1.0;
    /// The output at 70 dB below the peak, and for anything quieter.
    pub(crate) const SILENCE: f32 = Self::PEAK - 16.0 / Self::NATS;

    /// Frames last about 30 ms at the usual rates of sound. A short clip gets at least seven.
    pub(crate) fn for_clips(ClipShape { rate, length, .. }: ClipShape) -> Self {
        let usual = if rate < 12_000 { 256 } else { 512 };
        Self { rate, length, frame: usual.min(1 << (length / 4).ilog2()) }
    }

    pub(crate) fn frames(self) -> usize {
        (self.length - self.frame) / (self.frame / 2) + 1
    }

    /// Frames x bands, and then the peak.
    pub(crate) fn outputs(self) -> usize {
        self.frames() * Self::BANDS + 1
    }

    /// Whether it has the rate of a microphone, and not of a vibration sensor.
    pub(crate) fn is_audio(self) -> bool {
        self.rate >= SPEECH_RATE
    }

    /// The triangle of each band. It reaches at least a bin to each side.
    pub(super) fn filters(self) -> Vec<Triangle> {
        let bins = self.frame / 2;
        let knee_hertz = KNEE_HERTZ * self.rate.min(SPEECH_RATE) as f32 / SPEECH_RATE as f32;
        let knee = knee_hertz * self.frame as f32 / self.rate as f32;
        let top = (bins as f32 / knee).ln_1p();
        let edge = |edge: usize| knee * (top * edge as f32 / (Self::BANDS + 1) as f32).exp_m1();
        let triangle = |band: usize| {
            let [low, centre, high] = [band, band + 1, band + 2].map(edge);
            Triangle { centre, below: (centre - low).max(1.0), above: (high - centre).max(1.0) }
        };
        (0..Self::BANDS).map(triangle).collect()
    }

    /// Hann's.
    pub(super) fn taper(self) -> Vec<f32> {
        let frame = self.frame as f32;
        (0..self.frame).map(|at| (1.0 - (TAU * at as f32 / frame).cos()) / frame).collect()
    }

    /// A clip of digital silence is silent throughout, and not at its peak throughout.
    pub(super) fn least_peak() -> f32 {
        LEAST_POWER.ln() / Self::NATS + Self::PEAK - Self::SILENCE
    }

    /// Bins x bands. A runtime works it out as it loads the graph, so it takes no room in the file.
    fn write_filters(self, graph: &mut Builder) -> Wire {
        let filters = self.filters();
        let of_each = |part: fn(&Triangle) -> f32| filters.iter().map(part).collect::<Vec<_>>();
        let bins: Vec<f32> = (0..=self.frame / 2).map(|bin| bin as f32).collect();
        let bins = graph.numbers(&[bins.len(), 1], &bins);
        let offsets = graph.by("Sub", &bins, &of_each(|filter| filter.centre));
        let below = graph.by("Div", &offsets, &of_each(|filter| filter.below));
        let above = graph.by("Div", &offsets, &of_each(|filter| -filter.above));
        let falls = graph.op("Min", &[&below, &above]);
        let heights = graph.by("Add", &falls, &[1.0]);
        graph.op("Relu", &[&heights])
    }

    pub(super) fn write(self, graph: &mut Builder, clip: &Wire) -> Wire {
        let powers = graph.powers(clip, self.length, &self.taper(), self.frame / 2);
        let filters = self.write_filters(graph);
        let bands = graph.op("MatMul", &[&powers, &filters]);
        let bands = graph.op("Flatten", &[&bands]);
        let floored = graph.by("Add", &bands, &[LEAST_POWER]);
        let logs = graph.op("Log", &[&floored]);
        let logs = graph.by("Mul", &logs, &[Self::NATS.recip()]);

        let peak = graph.reduce("ReduceMax", &logs, 1, true);
        let peak = graph.clip(&peak, Self::least_peak(), f32::MAX);
        let relative = graph.op("Sub", &[&logs, &peak]);
        let relative = graph.by("Add", &relative, &[Self::PEAK]);
        let relative = graph.clip(&relative, Self::SILENCE, Self::PEAK);
        graph.concat(&[relative, peak])
    }
}

#[cfg(test)]
mod tests {
    use sidewire_model::Runtime;

    use super::*;
    use crate::export::{Layer, Network, Port};

    #[test]
    fn a_tone_peaks_in_its_own_band_and_its_loudness_moves_only_the_last_number() {
        let log_mel = LogMel::for_clips(ClipShape::new(8000, 1024));
        let width = log_mel.outputs();
        let onnx = Network::from(Layer::LogMel(log_mel))
            .to_onnx(Port { name: "clip", width: 1024 }, Port { name: "bands", width });
        let graph = Runtime::TRACT.load("log-mel", &onnx, &[1024], width).unwrap();
        let heard = |gain: f32| {
            let tone: Vec<f32> =
                (0..1024).map(|at| gain * (TAU * (at % 8) as f32 / 8.0).sin()).collect();
            graph.run(&[&tone]).unwrap()
        };
        let loud = heard(1.0);
        let quiet = heard(0.1);

        // 1 kHz is 1,000 mel, and the centres of the bands stand 2,146 / 41 mel apart.
        assert!(
            loud[..width - 1].chunks(LogMel::BANDS).all(|frame| frame[18] > LogMel::PEAK - 1e-4)
        );
        assert!(loud.iter().zip(&quiet).take(width - 1).all(|(a, b)| (a - b).abs() < 1e-3));
        assert!((loud[width - 1] - quiet[width - 1] - 100f32.ln() / LogMel::NATS).abs() < 1e-4);
        assert!(heard(0.0)[..width - 1].iter().all(|band| band - LogMel::SILENCE < 1e-4));
    }
}
