//! Made-up samples, with the codes that `edge.onnx` gives for them.

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng};
use sidewire_model::{Bundle, Encoder, Kind, Quantiser, Runtime};

use super::{
    inputs::{Placed, Sound},
    text::{elements, float},
};
use crate::error::Result;

/// The cases hold about this many numbers in all, to leave a small board its flash.
const NUMBERS: usize = 4096;
const MOST_CASES: usize = 8;
/// A clip is this many samples, and then silence.
const MOST_PCM: usize = 1024;
/// The C's features are within this of the graph's.
const TOLERANCE: f32 = 0.01;
/// A symbol has no cell to be near the edge of, so each sample is also tried this many times with
/// its numbers moved by up to this share of their spread.
const TRIES: usize = 16;
const NUDGE: f32 = 0.003;

/// The members of each case, as C.
pub(super) type Cases = Vec<Vec<String>>;

/// One number of a made-up sample.
#[derive(Clone, Copy)]
struct Drawn {
    value: f32,
    /// Of the values that it was drawn from. A token has none.
    spread: f32,
}

pub(super) fn pcm_samples(sound: &Sound) -> usize {
    sound.length.min(MOST_PCM) / 2 * 2
}

/// A rising tone in noise. The second half is the first negated, so its mean is exactly 0.
fn draw_pcm(sound: &Sound, rng: &mut Rng) -> Vec<i16> {
    let pitch: f32 = rng.random_range(0.1..1.0);
    let mut sample = |at: f32| {
        6000.0 * (pitch * at * (1.0 + at / 1000.0)).sin() + rng.random_range(-900.0..900.0)
    };
    let half: Vec<i16> = (0..pcm_samples(sound) / 2).map(|at| sample(at as f32) as i16).collect();
    half.iter().copied().chain(half.iter().map(|sample| -sample)).collect()
}

/// Values from the middle of what training saw.
fn draw_column(column: &Placed<'_>, rng: &mut Rng) -> Vec<Drawn> {
    let field = column.field;
    if let Kind::Category { .. } | Kind::Set { .. } = field.kind {
        let mut tokens = vec![Drawn { value: 0.0, spread: 0.0 }; field.width()];
        if !field.tokens().is_empty() {
            tokens[0].value =
                (column.first_token + rng.random_range(0..field.tokens().len())) as f32;
        }
        return tokens;
    }
    let ranges = field.expected.as_ref().map_or(&[][..], |expected| &expected.ranges);
    let draw = |at: usize| {
        let range = ranges
            .get(at % ranges.len().max(1))
            .filter(|range| (range.end() - range.start()).is_finite());
        let range = range.cloned().unwrap_or(-4.0..=4.0);
        let spread = (range.end() - range.start()) / 8.0;
        Drawn {
            value: range.start().midpoint(*range.end()) + spread * rng.random_range(-1.0..1.0),
            spread,
        }
    };
    (0..field.width()).map(draw).collect()
}

/// The leading bits of each feature that all of `codes` share, as a mask.
fn shared_bits(codes: &[u8], quantiser: Quantiser) -> Vec<u8> {
    let bytes = quantiser.bytes(quantiser.whole());
    let width = quantiser.bits.code_bits(1);
    let mask_of = |bit: usize| 0x80 >> (bit % 8);
    let is_shared = |bit: &usize| {
        codes.chunks(bytes).all(|code| (code[bit / 8] ^ codes[bit / 8]) & mask_of(*bit) == 0)
    };
    let mut mask = vec![0; bytes];
    for feature in 0..quantiser.k {
        for bit in (feature * width..(feature + 1) * width).take_while(is_shared) {
            mask[bit / 8] |= mask_of(bit);
        }
    }
    mask
}

pub(super) fn cases(
    bundle: &Bundle,
    columns: &[Placed<'_>],
    sound: Option<&Sound>,
) -> Result<Cases> {
    let manifest = bundle.manifest();
    let quantiser = manifest.quantiser;
    let encoder = Encoder::new(bundle, &Runtime::TRACT)?;
    let rng = &mut Rng::seed_from_u64(manifest.encoder().0);
    let numbers = sound.map_or(manifest.x.width(), |sound| sound.others + pcm_samples(sound));

    let mut case = || {
        let others = columns.iter().filter(|column| column.field.sound.is_none());
        let mut sample: Vec<Drawn> = others.flat_map(|column| draw_column(column, rng)).collect();
        let mut members = Vec::new();
        members.extend(
            (!sample.is_empty()).then(|| elements(sample.iter().map(|drawn| float(drawn.value)))),
        );
        if let Some(sound) = sound {
            let pcm = draw_pcm(sound, rng);
            members.push(elements(pcm.iter().map(i16::to_string)));
            let unit = if sound.has_full_scale { 1.0 / 32768.0 } else { 1.0 };
            let heard = pcm
                .iter()
                .map(|&level| Drawn { value: unit * f32::from(level), spread: unit * 6000.0 });
            let silence = std::iter::repeat(Drawn { value: 0.0, spread: 0.0 });
            sample.splice(sound.start..sound.start, heard.chain(silence).take(sound.length));
        }

        let mut rows: Vec<f32> = sample.iter().map(|drawn| drawn.value).collect();
        for _ in 0..TRIES {
            rows.extend(
                sample
                    .iter()
                    .map(|drawn| drawn.value + drawn.spread * rng.random_range(-NUDGE..NUDGE)),
            );
        }
        let mut codes = encoder.codes(&rows, quantiser.whole())?;
        let features = encoder.features(&rows[..sample.len()])?;
        for shift in [-TOLERANCE, TOLERANCE] {
            let shifted: Vec<f32> = features.iter().map(|feature| feature + shift).collect();
            quantiser.pack(&shifted, quantiser.whole(), &mut codes);
        }
        let mask = shared_bits(&codes, quantiser);
        for bytes in [&codes[..mask.len()], &mask] {
            members.push(elements(bytes.iter().map(|byte| format!("{byte:#04x}"))));
        }
        Ok(members)
    };
    (0..(NUMBERS / numbers).clamp(1, MOST_CASES)).map(|_| case()).collect()
}
