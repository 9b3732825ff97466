//! Cells that hold sound or vibration: the path of a file, or an array of samples.

use std::fmt::Display;

use crate::{
    cell::Cell,
    error::{Error, Result, quote},
    value::Value,
};

mod clip;
mod decode;

pub use clip::ClipShape;
use clip::Wave;
use decode::SoundFile;

/// What a sound file is like.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SoundFacts {
    /// Samples a second.
    pub rate: u32,
    /// How long it is.
    pub seconds: f64,
}

/// Whether an array counts to 32,767, and not to 1. Filtering can take the latter a little further.
fn is_16_bit_pcm(samples: &[f32]) -> bool {
    const OVERSHOOT: f32 = 4.0;
    let present = || samples.iter().filter(|sample| !sample.is_nan());
    present().any(|sample| sample.abs() > OVERSHOOT)
        || present().all(|sample| sample.fract() == 0.0)
}

impl Cell<'_> {
    fn inaudible(&self, cause: &dyn Display) -> Error {
        let name = self.text().ok().flatten().unwrap_or_default();
        self.error(format!("expected a WAV, FLAC or Ogg Vorbis sound at {}: {cause}", quote(&name)))
    }

    fn sound_file(&self) -> Result<SoundFile> {
        let bytes = self.file_bytes(|cause| self.inaudible(cause))?;
        SoundFile::open(bytes).map_err(|cause| self.inaudible(&cause))
    }

    fn decoded(&self, file: SoundFile) -> Result<Wave> {
        let limit = self.record.context.memory_limit.map_or(u64::MAX, |limit| limit.as_u64());
        file.decode(limit).map_err(|cause| self.inaudible(&cause))
    }

    /// It decodes the file only if its header does not give its length.
    pub fn sound_facts(&self) -> Result<SoundFacts> {
        let file = self.sound_file()?;
        let rate = file.rate;
        let samples = match file.promised_samples {
            Some(samples) => samples,
            None => self.decoded(file)?.samples.len() as u64,
        };
        Ok(SoundFacts { rate, seconds: samples as f64 / f64::from(rate) })
    }

    /// The cell's sound as one channel of this shape: its loudest stretch if it is longer, and
    /// followed by silence if it is shorter. An array is taken to have the shape's rate.
    pub fn sound(&self, shape: ClipShape) -> Result<Vec<f32>> {
        let wave = match &*self.value() {
            Value::Array(array) if array.shape.iter().filter(|&&axis| axis > 1).count() == 1 => {
                let mut samples = self.array(&array.shape)?.into_owned();
                let pcm_rate = self.record.context.pcm_rate;
                if shape.has_full_scale && pcm_rate.is_none() && is_16_bit_pcm(&samples) {
                    samples.iter_mut().for_each(|sample| *sample /= -f32::from(i16::MIN));
                }
                Wave { rate: pcm_rate.unwrap_or(shape.rate), samples }
            }
            Value::Text(_) if !self.is_missing() => self.decoded(self.sound_file()?)?,
            _ => return Err(self.error("expected a sound file's path, or a list of samples")),
        };
        wave.into_clip(shape).map_err(|cause| self.error(cause))
    }
}
