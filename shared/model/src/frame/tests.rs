use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::{Bits, EncoderId, Quantiser, Suspect};

const ENCODER: EncoderId = EncoderId(0xa7b1_c2d3_0000_0000);
const PROVENANCE: Provenance = Provenance { boot: u64::MAX - 1, is_reread: true };
const START: i64 = 1_772_357_400_000;

fn layout(
    options: FrameOptions,
    feature_bits: u32,
    k: usize,
    stamp: Stamp,
) -> crate::Result<Layout> {
    let bits = Bits::try_from(feature_bits).unwrap();
    Layout::new(options, bits, Quantiser { k, bits }.whole(), stamp)
}

fn sized(bytes: usize) -> FrameOptions {
    FrameOptions::default().with_size(bytes)
}

fn plain(time: i64) -> Sample {
    Sample { time, key: String::new(), suspect: None, code: vec![0x5a; 8] }
}

/// Each frame, and when it is sent.
fn pack(layout: Layout, samples: &[Sample]) -> Vec<(Packed, i64)> {
    let mut packer = Packer::new(layout, ENCODER, 13, 1000);
    packer.provenance = PROVENANCE;
    let mut frames = Vec::new();
    for (at, sample) in samples.iter().enumerate() {
        packer.push(sample.clone());
        while packer.is_full() || (at + 1 == samples.len() && packer.waiting() > 0) {
            frames.push((packer.take(sample.time).unwrap(), sample.time));
        }
    }
    frames
}

fn bits_a_sample(times: impl Iterator<Item = i64>) -> f64 {
    let samples: Vec<Sample> = times.map(plain).collect();
    let frames = pack(layout(sized(51), 4, 1, Stamp::Age).unwrap(), &samples);
    frames.iter().map(|(frame, _)| 8 * frame.bytes.len()).sum::<usize>() as f64
        / samples.len() as f64
}

#[test]
fn the_smallest_header_has_four_bytes() {
    let held = |options, k| {
        layout(options, 4, k, Stamp::Age).map(|layout| (layout.samples, layout.repeat_bits))
    };
    assert_eq!(held(sized(11), 1).unwrap().0, 14);
    assert_eq!(held(sized(51), 1).unwrap().0, 94);

    let repeating = |samples| FrameOptions { frame_samples: samples, repeat: Some(2), ..sized(11) };
    assert_eq!(held(repeating(Some(3)), 2).unwrap(), (3, 4));
    assert_eq!(held(repeating(None), 2).unwrap(), (3, 4));
    assert_eq!(held(repeating(Some(2)), 2).unwrap(), (2, 8));
    let refusal = held(repeating(Some(4)), 2).unwrap_err().to_string();
    assert!(refusal.contains("holds 3 new codes of 8 bits, with --repeat 2"), "{refusal}");
}

#[test]
fn regular_times_cost_nothing_and_others_little() {
    let rng = &mut StdRng::seed_from_u64(1);
    let minutes = || (0..9400).map(|minute| START + 60_000 * minute);
    let regular = bits_a_sample(minutes());
    assert_eq!(regular, 51.0 * 8.0 / 94.0);
    assert_eq!(bits_a_sample(minutes().map(|time| time + rng.random_range(0..1000))), regular);
    assert!(bits_a_sample(minutes().filter(|_| rng.random_bool(0.98))) < regular + 2.0);

    let gaps = (0..9400).map(|_| (-60_000.0 * rng.random::<f64>().ln()) as i64);
    let at_random = gaps.scan(START, |time, gap| Some(std::mem::replace(time, *time + gap)));
    assert!(bits_a_sample(at_random) < regular + 11.0);
}

fn any_samples(rng: &mut StdRng, has_keys: bool) -> Vec<Sample> {
    let period = *[0, 7, 1280, 60_000, 77_000, 123_456, 86_400_000].choose(rng).unwrap();
    let jitter = *[1, 1, 300, 5000, 10_000_000].choose(rng).unwrap();
    let share_marked = *[0.0, 0.0, 0.05, 1.0].choose(rng).unwrap();
    let sample = |at: i64| Sample {
        time: START + at * period + rng.random_range(0..jitter),
        key: if has_keys {
            ["", "a", "é"].choose(rng).unwrap().to_string()
        } else {
            String::new()
        },
        suspect: rng.random_bool(share_marked).then_some(Suspect::OutOfRange),
        code: rng.random::<[u8; 8]>().into(),
    };
    (0..200).map(sample).collect()
}

#[test]
fn whatever_is_packed_is_read_with_its_number_time_mark_and_prefix() {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut cases = 0;
    while cases < 1500 {
        let size = *[11, 12, 20, 51, 222].choose(rng).unwrap();
        let options = FrameOptions {
            frame_samples: rng.random_bool(0.5).then(|| rng.random_range(1..9)),
            repeat: Some(rng.random_range(0..3)),
            frame_pad: rng.random_bool(0.2),
            ..sized(size)
        };
        let stamp = *[Stamp::Age, Stamp::Age, Stamp::Clock, Stamp::Whole].choose(rng).unwrap();
        let Ok(layout) = layout(options, rng.random_range(1..=5), rng.random_range(1..=5), stamp)
        else {
            continue;
        };
        cases += 1;

        let has_keys = size > 20 && rng.random_bool(0.3);
        let samples = any_samples(rng, has_keys);
        let mut next_seq = 1000;
        for (Packed { bytes, seqs }, sent_at) in pack(layout, &samples) {
            let is_tight = stamp == Stamp::Clock && size < 13;
            assert!(bytes.len() == size || (bytes.len() < size && !options.frame_pad) || is_tight);
            assert_eq!(std::mem::replace(&mut next_seq, seqs.end), seqs.start);

            let frame = Frame::read(&bytes, sent_at).unwrap();
            let first = seqs.start - frame.repeated as u64;
            let (numbering, slack) = match stamp {
                Stamp::Whole => {
                    (Numbering::Whole { epoch: 13, seq: first, provenance: PROVENANCE }, 0)
                }
                _ => (Numbering::Counter { boot: 5, counter: first % COUNTER_LAP }, 3000),
            };
            assert!(frame.numbering == numbering && frame.tag.fits(ENCODER));
            assert_eq!(first + frame.samples.len() as u64, seqs.end);
            for (at, (read, sent)) in
                frame.samples.iter().zip(&samples[first as usize - 1000..]).enumerate()
            {
                let bits = if at < frame.repeated { frame.repeat_bits } else { frame.code_bits };
                let mut prefix = Vec::new();
                Bits::ONE.shorten(
                    &sent.code,
                    Quantiser { k: bits, bits: Bits::ONE }.whole(),
                    &mut prefix,
                );
                assert_eq!(
                    (&read.code, &read.key, read.suspect),
                    (&prefix, &sent.key, sent.suspect)
                );
                assert!(read.time.abs_diff(sent.time) <= slack, "{layout:?}");
            }
        }
        assert_eq!(next_seq, 1200);
    }
}

#[test]
fn a_mark_that_leaves_no_room_shortens_the_code() {
    let marked = Sample { suspect: Some(Suspect::Missing), ..plain(START) };
    let [(Packed { bytes, .. }, _)] =
        &pack(layout(sized(11), 4, 10, Stamp::Age).unwrap(), &[marked])[..]
    else {
        panic!("one sample makes one frame")
    };
    assert_eq!((bytes.len(), Frame::read(bytes, START).unwrap().code_bits), (11, 32));
}

#[test]
fn any_bytes_are_read_or_refused() {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut read = 0;
    for _ in 0..200_000 {
        let zeros = rng.random_range(0.0..0.6);
        let byte = |_| if rng.random_bool(zeros) { 0 } else { rng.random() };
        let bytes: Vec<u8> = (0..40).map(byte).collect();
        read += u32::from(Frame::read(&bytes[..rng.random_range(0..=40)], START).is_ok());
    }
    assert!((1000..199_000).contains(&read));
}
