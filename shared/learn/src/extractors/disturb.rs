//! Makes a spectrogram as another speaker, microphone or room might have given it.

use std::f32::consts::PI;

use rand::RngExt;

use crate::{export::LogMel, layers::Rng};

const BANDS: usize = LogMel::BANDS;
/// The most that the pace changes by, as a logarithm.
const PACE: f32 = 0.15;
/// The most that a sound moves by, in bands. A vibration does not: its frequency is what it means.
const PITCH: f32 = 1.0;
/// The most that the loudness changes by, in nats of power: over all bands, and by their tilt.
const GAIN: f32 = 1.0;
const TILT: f32 = 1.5;
/// The share of clips that get noise.
const NOISY_SHARE: f32 = 0.5;
/// Noise is at least this far below the peak, in nats.
const LOUDEST_NOISE: f32 = 6.0;

fn up_to(reach: f32, rng: &mut Rng) -> f32 {
    reach * rng.random_range(-1.0..1.0)
}

/// The frame that the clip starts at, when its end is joined to its start. It is a quiet one, so
/// that no word is cut in two.
fn new_start(clip: &[f32], rng: &mut Rng) -> usize {
    const TRIES: usize = 4;
    const NOTICEABLY: f32 = 2.0 / LogMel::NATS;
    let frames = clip.len() / BANDS;
    let level =
        |frame: usize| clip[frame * BANDS..][..BANDS].iter().copied().fold(f32::MIN, f32::max);
    let quiet = level(0).midpoint(level(frames - 1)) + NOTICEABLY;
    (0..TRIES).map(|_| rng.random_range(0..frames)).find(|&frame| level(frame) < quiet).unwrap_or(0)
}

/// A smooth curve over the bands, of about this size.
fn colour(size: f32, rng: &mut Rng) -> [f32; BANDS] {
    let amplitudes = [1.0, 0.5, 0.3].map(|share| up_to(share * size, rng));
    std::array::from_fn(|band| {
        let angle = PI * band as f32 / (BANDS - 1) as f32;
        (1u8..)
            .zip(amplitudes)
            .map(|(order, amplitude)| amplitude * (f32::from(order) * angle).cos())
            .sum()
    })
}

/// `clip` holds frames x bands.
pub(super) fn disturb(log_mel: LogMel, clip: &mut [f32], rng: &mut Rng) {
    let frames = clip.len() / BANDS;
    let pace = up_to(PACE, rng).exp();
    let pitch = if log_mel.is_audio() { up_to(PITCH, rng) } else { 0.0 };
    let gain = up_to(GAIN, rng);
    let gains = colour(TILT, rng).map(|tilt| (gain + tilt) / LogMel::NATS);
    let sources: [f32; BANDS] =
        std::array::from_fn(|band| (band as f32 + pitch).clamp(0.0, BANDS as f32 - 1.001));

    let original = clip.to_vec();
    for (frame, out) in clip.chunks_mut(BANDS).enumerate() {
        let source = &original[((frame as f32 * pace).round() as usize).min(frames - 1) * BANDS..];
        for ((out, position), gain) in out.iter_mut().zip(sources).zip(gains) {
            let [below, above] = [source[position as usize], source[position as usize + 1]];
            let value = below + position.fract() * (above - below);
            let is_silent = value <= LogMel::SILENCE;
            *out = if is_silent { value } else { (value + gain).max(LogMel::SILENCE) };
        }
    }
    clip.rotate_left(new_start(clip, rng) * BANDS);

    // A file may end in digital silence, which a live microphone never gives.
    if rng.random::<f32>() < NOISY_SHARE {
        let level = rng.random_range(LogMel::SILENCE..LogMel::PEAK - LOUDEST_NOISE / LogMel::NATS);
        let levels = colour(TILT, rng).map(|tilt| level + tilt / LogMel::NATS);
        for (value, level) in clip.iter_mut().zip(levels.iter().cycle()) {
            *value = value.max(level + (rng.random::<f32>() - 0.5) * 2.0 / LogMel::NATS);
        }
    }
}
