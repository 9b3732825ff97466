//! Whistles that rise, fall or stay level.

use std::f32::consts::TAU;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{QUICK, Scratch};

pub(crate) const RATE: u32 = 8000;
pub(crate) const KINDS: [&str; 3] = ["rising", "falling", "level"];

/// The whistle `number` has the kind `number % 3`, and lasts from 0.3 to 0.5 s.
pub(crate) fn whistle(number: usize) -> Vec<i16> {
    let rng = &mut StdRng::seed_from_u64(number as u64);
    let length = rng.random_range(2400..4000);
    let middle = rng.random_range(900.0..1400.0);
    let sweep = [800.0, -800.0, 0.0][number % 3];
    let loudness = rng.random_range(2000.0..20_000.0);
    let mut phase = 0.0;
    let sample = |at: usize| {
        let progress = at as f32 / length as f32;
        phase = (phase + (middle + sweep * (progress - 0.5)) / RATE as f32).fract();
        let tone = (TAU * phase).sin() * (TAU / 2.0 * progress).sin();
        (loudness * (tone + rng.random_range(-0.02..0.02))) as i16
    };
    (0..length).map(sample).collect()
}

pub(crate) fn pcm(samples: &[i16]) -> Vec<u8> {
    samples.iter().flat_map(|sample| sample.to_le_bytes()).collect()
}

pub(crate) fn wav(samples: &[i16]) -> Vec<u8> {
    let bytes = 2 * samples.len() as u32;
    // PCM in one channel, and then two bytes a frame with 16 bits a sample.
    let format = [16, 0x0001_0001, RATE, 2 * RATE, 0x0010_0002].map(u32::to_le_bytes).concat();
    let parts: [&[u8]; 7] = [
        b"RIFF",
        &(36 + bytes).to_le_bytes(),
        b"WAVEfmt ",
        &format,
        b"data",
        &bytes.to_le_bytes(),
        &pcm(samples),
    ];
    parts.concat()
}

impl Scratch {
    /// Writes each whistle to `clips/NUMBER.wav`, and a table of them.
    pub(crate) fn write_whistles(&self, name: &str, numbers: std::ops::Range<usize>) {
        let row = |number: usize| {
            self.write(&format!("clips/{number}.wav"), wav(&whistle(number)));
            format!("clips/{number}.wav,{}", KINDS[number % 3])
        };
        self.write_lines(name, std::iter::once("clip,kind".to_owned()).chain(numbers.map(row)));
    }

    /// With `model`, which has learnt 90 whistles, and 30 others in `new.csv`.
    pub(crate) fn with_whistles() -> Self {
        let scratch = Self::new();
        scratch.write_whistles("sounds.csv", 0..90);
        scratch.write_whistles("new.csv", 90..120);
        scratch.ok(&format!("train sounds.csv --x clip --label kind --out model {QUICK}"));
        scratch
    }
}
