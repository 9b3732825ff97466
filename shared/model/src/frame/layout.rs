//! From the flags to what goes in a frame when the samples are regular.

use super::format::{Draft, MOST_BYTES, MOST_COUNTED_SAMPLES, MOST_SAMPLES, Provenance, Sample};
use crate::{Bits, EncoderId, Error, Result, Rung};

/// The least that LoRaWAN carries anywhere.
const LEAST_BYTES: usize = 11;
/// What LoRaWAN carries at every data rate in Europe.
const USUAL_BYTES: usize = 51;
const MOST_REPEATS: usize = 8;

/// The flags that shape frames.
#[derive(Debug, Clone, Copy, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Frames")]
#[non_exhaustive]
pub struct FrameOptions {
    /// The most bytes in a frame, from 11 to 4096 [default: 51, or 1024 for MQTT]
    #[arg(long, value_name = "BYTES", env = "SIDEWIRE_FRAME_SIZE")]
    pub frame_size: Option<usize>,
    /// New samples in each frame [default: as many as fit]
    #[arg(long, value_name = "N", env = "SIDEWIRE_FRAME_SAMPLES")]
    pub frame_samples: Option<usize>,
    /// So many later frames also carry a sample, with a shorter code where there is no room
    #[arg(long, value_name = "N", env = "SIDEWIRE_REPEAT")]
    pub repeat: Option<usize>,
    /// Put the time in each frame, for a link that delays frames and does not say by how much
    #[arg(long, env = "SIDEWIRE_FRAME_CLOCK")]
    pub frame_clock: bool,
    /// Fill every frame to its size, for a link whose messages have one length
    #[arg(long, env = "SIDEWIRE_FRAME_PAD")]
    pub frame_pad: bool,
}

impl FrameOptions {
    /// The same, with this size.
    #[must_use]
    pub fn with_size(self, bytes: usize) -> Self {
        Self { frame_size: Some(bytes), ..self }
    }

    /// The frames say what time it is only if the flags ask for that.
    #[doc(hidden)]
    pub fn stamp(self) -> Stamp {
        if self.frame_clock { Stamp::Clock } else { Stamp::Age }
    }
}

/// What a frame says of its last sample's time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stamp {
    /// How long before sending it was, which needs no clock.
    Age,
    /// The time, to the second.
    Clock,
    /// The exact time, with the samples' whole ids and a long tag. It takes about 25 bytes more.
    Whole,
}

/// A frame of regular samples holds `samples` new ones and `repeat` times as many others, within `size`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Layout {
    pub size: usize,
    pub samples: usize,
    pub repeat: usize,
    pub code_bits: usize,
    pub repeat_bits: usize,
    pub feature_bits: usize,
    pub stamp: Stamp,
    pub is_padded: bool,
}

impl Layout {
    /// For codes at `rung`, whose features have `bits` each.
    pub fn new(options: FrameOptions, bits: Bits, rung: Rung, stamp: Stamp) -> Result<Self> {
        let size = options.frame_size.unwrap_or(USUAL_BYTES);
        let repeat = options.repeat.unwrap_or(0);
        if !(LEAST_BYTES..=MOST_BYTES).contains(&size) {
            let limits = format!("{LEAST_BYTES} to {MOST_BYTES}");
            return Err(Error::Code(format!("--frame-size is {size}; the limit is {limits}")));
        }
        if repeat > MOST_REPEATS {
            return Err(Error::Code(format!("--repeat is {repeat}; the limit is {MOST_REPEATS}")));
        }

        let code_bits = bits.code_bits(rung.k());
        let with = |samples, repeated_features| Self {
            size,
            samples,
            repeat,
            code_bits,
            repeat_bits: bits.code_bits(repeated_features),
            feature_bits: bits.code_bits(1),
            stamp,
            is_padded: options.frame_pad,
        };
        let fullest = |features| {
            let most = (8 * size / code_bits).min(with(1, 1).most_samples());
            (1..=most).rev().map(|samples| with(samples, features)).find(Self::fits)
        };
        // Left to itself, it repeats half of each code.
        let found = match options.frame_samples {
            None => (1..=rung.k().div_ceil(2)).rev().find_map(fullest),
            Some(samples) => (1..=rung.k()).rev().map(|k| with(samples, k)).find(Self::fits),
        };
        found.ok_or_else(|| {
            let repeats = if repeat > 0 { format!(", with --repeat {repeat}") } else { String::new() };
            let held = fullest(1).map_or(0, |layout| layout.samples);
            let asked = options.frame_samples.map(|count| format!("--frame-samples is {count}, but "));
            Error::Code(format!(
                "{}a full frame of {size} bytes holds {held} new codes of {code_bits} bits{repeats}. \
                 See --frame-size, --frame-samples and --code-bits",
                asked.unwrap_or_default()
            ))
        })
    }

    /// In one frame, with its repeats.
    pub fn most_samples(&self) -> usize {
        if self.stamp == Stamp::Whole { MOST_SAMPLES } else { MOST_COUNTED_SAMPLES }
    }

    /// The bytes of a frame with `new` samples, `period` milliseconds apart, and their repeats.
    pub fn bytes(&self, new: usize, period: i64) -> usize {
        let sample = |at: usize| Sample {
            time: at as i64 * period,
            key: String::new(),
            suspect: None,
            code: vec![0; self.code_bits.div_ceil(8)],
        };
        let samples: Vec<Sample> = (0..new * (1 + self.repeat)).map(sample).collect();
        let draft = Draft {
            encoder: EncoderId(0),
            epoch: 0,
            first_seq: 0,
            provenance: Provenance::default(),
            samples: &samples,
            repeated: new * self.repeat,
            repeat_bits: self.repeat_bits,
            code_bits: self.code_bits,
            stamp: self.stamp,
            now: samples[samples.len() - 1].time,
            least_bytes: if self.is_padded { self.size } else { 0 },
        };
        draft.to_bytes().len()
    }

    fn fits(&self) -> bool {
        let count = self.samples.saturating_mul(1 + self.repeat);
        (1..=self.most_samples()).contains(&count) && self.bytes(self.samples, 1000) <= self.size
    }
}
