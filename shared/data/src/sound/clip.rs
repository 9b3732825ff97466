//! From a sound of any length and rate to the clip that a bundle hears.

use rubato::{Fft, FixedSync, Resampler, audioadapter_buffers::direct::InterleavedSlice};
use serde::{Deserialize, Serialize};

/// The samples that the resampler takes at a time.
const CHUNK: usize = 1024;

/// The clips that a bundle hears.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClipShape {
    /// Samples a second.
    pub rate: u32,
    /// Samples in a clip.
    pub length: usize,
    /// Whether clips run from -1 to 1, as a file's do. If not, they are in a sensor's own unit.
    pub has_full_scale: bool,
}

impl ClipShape {
    /// Clips that run from -1 to 1.
    pub fn new(rate: u32, length: usize) -> Self {
        Self { rate, length, has_full_scale: true }
    }

    /// The samples that a clip's time holds at another rate.
    pub fn length_at(self, rate: u32) -> usize {
        (self.length as u64 * u64::from(rate)).div_ceil(self.rate.into()) as usize
    }
}

/// One channel. NaN marks a missing sample.
pub(super) struct Wave {
    pub(super) rate: u32,
    pub(super) samples: Vec<f32>,
}

impl Wave {
    pub(super) fn into_clip(mut self, shape: ClipShape) -> Result<Vec<f32>, String> {
        self.centre();
        let stretch = loudest(&self.samples, shape.length_at(self.rate));
        let mut clip = if self.rate == shape.rate {
            stretch.to_vec()
        } else {
            resample(stretch, self.rate, shape.rate)?
        };
        clip.resize(shape.length, 0.0);
        Ok(clip)
    }

    /// An offset, such as gravity in an accelerometer, would make a step where the silence starts.
    /// A missing sample becomes silence.
    fn centre(&mut self) {
        let present = || self.samples.iter().filter(|sample| !sample.is_nan());
        let sum: f64 = present().map(|&sample| f64::from(sample)).sum();
        let mean = (sum / present().count() as f64) as f32;
        for sample in &mut self.samples {
            *sample = if sample.is_nan() { 0.0 } else { *sample - mean };
        }
    }
}

/// The `length` consecutive samples with the most energy, or all if there are no more.
fn loudest(samples: &[f32], length: usize) -> &[f32] {
    if samples.len() <= length {
        return samples;
    }
    let energy = |sample: &f32| f64::from(*sample).powi(2);
    let mut best_start = 0;
    // Both are measured from the energy of the first stretch.
    let mut best = 0.0;
    let mut running = 0.0;
    for (position, (leaving, entering)) in samples.iter().zip(&samples[length..]).enumerate() {
        running += energy(entering) - energy(leaving);
        if running > best {
            best = running;
            best_start = position + 1;
        }
    }
    &samples[best_start..][..length]
}

fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>, String> {
    let run = || -> Result<_, Box<dyn std::error::Error>> {
        let mut resampler = Fft::new(from as usize, to as usize, CHUNK, 1, FixedSync::Input)?;
        let input = InterleavedSlice::new(samples, 1, samples.len())?;
        Ok(resampler.process_all(&input, samples.len(), None)?.take_data())
    };
    run().map_err(|error| format!("it cannot be resampled from {from} to {to} Hz: {error}"))
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;

    fn tones(rate: u32, hertz: &[f32]) -> Vec<f32> {
        let at = |time: f32| hertz.iter().map(|hertz| (TAU * (hertz * time).fract()).sin()).sum();
        (0..rate / 2).map(|sample| at(sample as f32 / rate as f32)).collect()
    }

    #[test]
    fn resampling_keeps_a_tone_and_drops_one_that_would_alias() {
        let wave = Wave { rate: 44_100, samples: tones(44_100, &[440.0, 7000.0]) };
        let clip = wave.into_clip(ClipShape::new(8000, 4000)).unwrap();
        let errors = clip.iter().zip(tones(8000, &[440.0])).map(|(a, b)| (a - b).abs());
        let worst = errors.skip(200).take(3600).fold(0.0, f32::max);
        // The resampler may leave a delay of half an input sample, which is worth 0.031 here.
        assert!(worst < 0.04, "{worst}");
    }

    #[test]
    fn a_long_sound_gives_its_loudest_stretch_and_a_short_one_is_followed_by_silence() {
        let clip = |length| {
            let samples = vec![5.0, 5.0, 6.0, 4.0, 5.0, 8.0, 2.0, f32::NAN];
            Wave { rate: 100, samples }.into_clip(ClipShape::new(100, length)).unwrap()
        };
        assert_eq!(clip(2), [3.0, -3.0]);
        assert_eq!(clip(9), [0.0, 0.0, 1.0, -1.0, 0.0, 3.0, -3.0, 0.0, 0.0]);
    }
}
