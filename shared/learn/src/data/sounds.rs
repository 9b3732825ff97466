//! Recognises a column of sounds, and chooses the clips that a bundle hears.

use std::time::Duration;

use sidewire_data::{Cell, ClipShape, Value, limits};

use crate::error::{Error, Result};

/// Higher rates add little to what can be told apart, and cost the device more.
const USUAL_RATE: u32 = 16_000;
const LONGEST_USUAL_SECONDS: f64 = 10.0;
/// A clip holds this share of the training sounds whole, and is a multiple of the next.
const WHOLE: f64 = 0.95;
const STEP_SECONDS: f64 = 0.25;
/// An array this long may be a waveform without being declared one.
const LONG_ARRAY: usize = 1000;
/// So many arrays, spread over the file, decide whether a column holds waveforms.
const JUDGED: usize = 64;

/// What the user says about sound.
#[derive(Debug, Clone, Default)]
pub(super) struct SoundHints {
    pub(super) rate: Option<u32>,
    pub(super) clip: Option<Duration>,
    /// Columns of arrays that are not sound.
    pub(super) vectors: Vec<String>,
}

fn at_rank<T: Copy>(
    mut values: Vec<T>,
    share: f64,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) -> T {
    let rank = ((values.len() - 1) as f64 * share).round() as usize;
    *values.select_nth_unstable_by(rank, order).1
}

/// A waveform's value says little about its position, and much about its neighbours. In an embedding
/// it is the other way round, and a spectrum or a curve has a shape that all rows share.
fn are_waveforms(arrays: &[Vec<f32>]) -> bool {
    const LAGS: usize = 4;
    let length = arrays.iter().map(Vec::len).min().unwrap_or(0);
    let mut shared = vec![0.0; length];
    let mut likeness = 0.0;
    for array in arrays {
        let array =
            array[..length].iter().map(|&value| if value.is_nan() { 0.0 } else { value.into() });
        let mean = array.clone().sum::<f64>() / length as f64;
        let size = array.clone().map(|value| (value - mean).powi(2)).sum::<f64>().sqrt();
        let unit: Vec<f64> = array.map(|value| (value - mean) / size.max(1e-30)).collect();

        shared.iter_mut().zip(&unit).for_each(|(sum, value)| *sum += value / arrays.len() as f64);
        let at_lag =
            |lag: usize| unit.iter().zip(unit.iter().skip(lag)).map(|(a, b)| a * b).sum::<f64>();
        likeness += (1..=LAGS).map(at_lag).fold(0.0, |most, own| own.abs().max(most));
    }
    let shared_share: f64 = shared.iter().map(|mean| mean * mean).sum();
    likeness / arrays.len() as f64 > 0.1 && shared_share < 0.5
}

impl SoundHints {
    /// The clips of `column`, if it holds sounds. `present` are its cells that are not missing.
    pub(super) fn clip_shape(
        &self,
        column: &String,
        present: &[Cell<'_>],
    ) -> Result<Option<ClipShape>> {
        let shape = if present.iter().any(Cell::is_sound_path) {
            Some(self.of_files(present)?)
        } else if self.vectors.contains(column) {
            None
        } else {
            self.of_arrays(column, present)
        };
        let Some(ClipShape { rate, length, .. }) = shape else { return Ok(None) };
        if !limits::SAMPLE_RATES.contains(&rate) || !limits::CLIP_SAMPLES.contains(&length) {
            return Err(Error::Setting(format!(
                "{column:?} would have clips of {length} samples at {rate} Hz. The limits are {:?} \
                 samples and {:?} Hz. See --clip and --sample-rate",
                limits::CLIP_SAMPLES,
                limits::SAMPLE_RATES
            )));
        }
        let seconds = length as f64 / f64::from(rate);
        tracing::info!(
            "the column {column:?} holds sounds, heard as clips of {seconds} s at {rate} Hz"
        );
        Ok(shape)
    }

    /// `seconds` are the sounds' lengths, and `usual` is what most of them fit in.
    fn shape(&self, rate: u32, seconds: &[f64], usual: f64) -> ClipShape {
        let clip = self.clip.map_or(usual, |clip| clip.as_secs_f64());
        let longer = seconds.iter().filter(|&&own| own > 2.0 * clip).count();
        if self.clip.is_none() && 10 * longer > seconds.len() {
            tracing::warn!(
                "{longer} sounds are far longer than a clip of {clip} s, and only their loudest stretch is heard. See --clip"
            );
        }
        ClipShape::new(rate, (clip * f64::from(rate)).round() as usize)
    }

    fn of_files(&self, paths: &[Cell<'_>]) -> Result<ClipShape> {
        let facts = paths.iter().map(Cell::sound_facts).collect::<Result<Vec<_>, _>>()?;
        let median_rate = at_rank(facts.iter().map(|file| file.rate).collect(), 0.5, u32::cmp);
        let rate = self.rate.unwrap_or(median_rate.min(USUAL_RATE));
        let seconds: Vec<f64> = facts.iter().map(|file| file.seconds).collect();
        // A codec's padding makes no sound a step longer.
        let steps = (at_rank(seconds.clone(), WHOLE, f64::total_cmp) / STEP_SECONDS - 0.1).ceil();
        let shortest = *limits::CLIP_SAMPLES.start() as f64 / f64::from(rate);
        let usual = (steps.max(1.0) * STEP_SECONDS).min(LONGEST_USUAL_SECONDS).max(shortest);
        Ok(self.shape(rate, &seconds, usual))
    }

    /// The cell's numbers, if it is an array of one axis. A window of one channel counts only where
    /// the rate is given.
    fn samples(&self, cell: &Cell<'_>) -> Option<Vec<f32>> {
        let Value::Array(array) = &*cell.value() else { return None };
        match array.shape[..] {
            [_] => Some(array.values.clone()),
            [_, 1] | [1, _] if self.rate.is_some() => Some(array.values.clone()),
            _ => None,
        }
    }

    fn of_arrays(&self, column: &str, cells: &[Cell<'_>]) -> Option<ClipShape> {
        let samples = |cell| self.samples(cell);
        let judged = cells.iter().step_by((cells.len() / JUDGED) | 1).map(samples);
        let judged: Vec<Vec<f32>> = judged.collect::<Option<_>>()?;
        let longest = judged.iter().map(Vec::len).max()?;
        let shortest_sound =
            if self.rate.is_some() { *limits::CLIP_SAMPLES.start() } else { LONG_ARRAY };
        if longest < shortest_sound {
            return None;
        }
        if self.rate.is_none() {
            if !are_waveforms(&judged) {
                tracing::warn!(
                    "the column {column:?} is read as {longest} separate numbers. If it is sound or vibration, pass --sample-rate HZ"
                );
                return None;
            }
            tracing::warn!(
                "the column {column:?} looks like sound or vibration, and is taken to have {USUAL_RATE} samples a second. Pass --sample-rate HZ with its rate, or --vector {column} if it is separate numbers"
            );
        }

        let rate = self.rate.unwrap_or(USUAL_RATE);
        let lengths = cells.iter().filter_map(samples).map(|array| array.len());
        let seconds: Vec<f64> = lengths.map(|length| length as f64 / f64::from(rate)).collect();
        let longest_usual = LONGEST_USUAL_SECONDS * f64::from(USUAL_RATE) / f64::from(rate);
        let usual = at_rank(seconds.clone(), WHOLE, f64::total_cmp).min(longest_usual);
        let mut shape = self.shape(rate, &seconds, usual);
        // Whole numbers within 16 bits are PCM, as a file or a pipe may give the same sound later.
        let is_pcm = |&sample: &f32| sample.is_nan() || f32::from(sample as i16) == sample;
        shape.has_full_scale = judged.iter().flatten().all(is_pcm);
        Some(shape)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::layers::Rng;

    #[test]
    fn tones_in_noise_are_waveforms_but_embeddings_and_spectra_are_not() {
        let rng = &mut Rng::seed_from_u64(1);
        let mut rows = |value: fn(f32, f32, f32) -> f32| -> Vec<Vec<f32>> {
            let mut row = |row: usize| {
                (0..1200).map(|at| value(row as f32, at as f32, rng.random())).collect()
            };
            (0..40).map(&mut row).collect()
        };
        assert!(are_waveforms(&rows(|row, at, noise| 9.8
            + (row + at * (0.3 + row / 20.0)).sin()
            + 2.0 * noise)));
        assert!(!are_waveforms(&rows(|_, _, noise| noise)));
        assert!(!are_waveforms(&rows(|row, at, noise| row + (at / 200.0).sin() + 0.2 * noise)));
    }
}
