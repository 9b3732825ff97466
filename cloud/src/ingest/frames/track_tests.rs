//! Real frames from a simulated device, over links that lose, repeat, delay and reorder them.

use std::collections::{HashMap, HashSet};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use sidewire_model::{
    Bits, EncoderId, Quantiser,
    frame::{Frame, FrameOptions, Layout, Packer, Sample, Stamp},
};

use super::{sighting::Sighting, track::Track};

#[derive(Debug, Clone, Copy)]
struct Conditions {
    frame_bytes: usize,
    period: i64,
    /// Gaps are drawn at random around the period.
    is_uneven: bool,
    /// The chance, at each sample, of a reboot and of a long pause.
    reboots: f64,
    pauses: f64,
    /// Every boot has the same number.
    has_one_number: bool,
    /// The chance that a frame starts an outage of up to 3,000 samples. A third of the others are lost too.
    outages: f64,
    /// Frames change places by up to so many.
    disorder: usize,
    /// The link says nothing of when a frame was sent.
    is_untimed: bool,
    /// The share of frames for which it gives the time of their arrival instead.
    mistimed: f64,
    /// How long one of the device's seconds really is.
    timer: f64,
}

const CALM: Conditions = Conditions {
    frame_bytes: 11,
    period: 60_000,
    is_uneven: false,
    reboots: 0.0,
    pauses: 0.0,
    has_one_number: false,
    outages: 0.0,
    disorder: 5,
    is_untimed: false,
    mistimed: 0.0,
    timer: 1.0,
};

#[derive(Clone)]
struct Sent {
    bytes: Vec<u8>,
    time: i64,
    /// Of its last sample, over all boots.
    last: usize,
}

fn send(conditions: Conditions, rng: &mut StdRng) -> Vec<Sent> {
    let mut options = FrameOptions::default().with_size(conditions.frame_bytes);
    options.repeat = Some(2);
    let bits = Bits::default();
    let layout = Layout::new(options, bits, Quantiser { k: 2, bits }.whole(), Stamp::Age).unwrap();
    let mut packer = Packer::new(layout, EncoderId(0), 0, 0);
    let mut booted_at = 0;
    let mut time = 0;
    let mut frames = Vec::new();
    for number in 0..6000 {
        let stretch = if conditions.is_uneven { -rng.random::<f64>().ln() } else { 1.0 };
        time += (conditions.period as f64 * stretch) as i64;
        if rng.random_bool(conditions.pauses) {
            time += conditions.period * rng.random_range(10..5000);
        }
        if rng.random_bool(conditions.reboots) {
            let boot = if conditions.has_one_number { 0 } else { rng.random() };
            packer = Packer::new(layout, EncoderId(0), boot, 0);
            booted_at = number;
            time += 15_000;
        }
        packer.push(Sample { time, key: String::new(), suspect: None, code: vec![0] });
        while packer.is_full() {
            let frame = packer.take(time).unwrap();
            frames.push(Sent {
                bytes: frame.bytes,
                time: 1_772_357_400_000 + (time as f64 * conditions.timer) as i64,
                last: booted_at + frame.seqs.end as usize - 1,
            });
        }
    }
    frames
}

fn carry(frames: Vec<Sent>, conditions: Conditions, rng: &mut StdRng) -> Vec<Sent> {
    let mut silent_until = 0;
    let mut carried = Vec::new();
    for (at, frame) in frames.iter().enumerate() {
        if rng.random_bool(conditions.outages) {
            silent_until = frame.last + rng.random_range(0..3000);
        }
        if frame.last >= silent_until && rng.random_bool(0.7) {
            for _ in 0..rng.random_range(1..3) {
                carried.push((at + rng.random_range(0..=conditions.disorder), frame.clone()));
            }
        }
    }
    carried.sort_by_key(|(place, _)| *place);
    let arrive = |(place, frame): (usize, Sent)| match conditions.is_untimed
        || rng.random_bool(conditions.mistimed)
    {
        true => Sent { time: frames[place.min(frames.len() - 1)].time + 900, ..frame },
        false => Sent { time: frame.time + rng.random_range(0..1500), ..frame },
    };
    carried.into_iter().map(arrive).collect()
}

/// As shares of the samples that arrived.
#[derive(Debug, Default, PartialEq)]
struct Mistakes {
    /// They were given another sample's id. Every code here is the same, so they would be lost.
    merged: f64,
    /// They were given two ids.
    split: f64,
}

fn mistakes(conditions: Conditions) -> Mistakes {
    let (mut merged, mut split, mut arrived) = (0, 0, 0);
    for seed in 0..8 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut track = Track::default();
        let mut owners = HashMap::new();
        let mut ids: HashMap<usize, HashSet<_>> = HashMap::new();
        for sent in carry(send(conditions, rng), conditions, rng) {
            let frame = Frame::read(&sent.bytes, sent.time).unwrap();
            let placement = track.place(Sighting::of(&frame, !conditions.is_untimed).unwrap());
            for index in 0..frame.samples.len() {
                let number = sent.last + 1 + index - frame.samples.len();
                let time = frame.samples[index].time - placement.delay;
                // As `submit` does, it moves on from an id that is another sample's.
                let mut id = placement.id(index);
                let owner = loop {
                    let (owner, stored_time) = *owners.entry(id).or_insert((number, time));
                    if placement.slack.is_none_or(|slack| stored_time.abs_diff(time) <= slack) {
                        break owner;
                    }
                    id.0 += 2;
                };
                ids.entry(number).or_default().extend((owner == number).then_some(id));
            }
        }
        assert!(prost::Message::encoded_len(&track) < 6000);
        merged += ids.values().filter(|ids| ids.is_empty()).count();
        split += ids.values().filter(|ids| ids.len() > 1).count();
        arrived += ids.len();
    }
    let found =
        Mistakes { merged: merged as f64 / arrived as f64, split: split as f64 / arrived as f64 };
    println!("{found:?} under {conditions:?}");
    found
}

fn devices() -> impl Iterator<Item = Conditions> {
    let paces = [(1280, false), (60_000, false), (60_000, true)];
    let of_size = move |frame_bytes| {
        paces.map(|(period, is_uneven)| Conditions { frame_bytes, period, is_uneven, ..CALM })
    };
    [11, 51].into_iter().flat_map(of_size)
}

#[test]
fn through_loss_wraps_outages_and_drift_every_sample_gets_one_id_of_its_own() {
    for calm in devices() {
        assert_eq!(mistakes(calm), Mistakes::default());
        assert_eq!(mistakes(Conditions { outages: 0.002, ..calm }), Mistakes::default());
        for timer in [0.985, 1.004] {
            assert_eq!(mistakes(Conditions { timer, ..calm }), Mistakes::default());
        }
        if !calm.is_uneven {
            assert_eq!(mistakes(Conditions { pauses: 0.002, ..calm }), Mistakes::default());
            assert_eq!(mistakes(Conditions { disorder: 10_000, ..calm }), Mistakes::default());
        }
    }
}

#[test]
fn where_a_frame_is_in_doubt_a_few_samples_get_two_ids_and_none_gets_anothers() {
    for calm in devices() {
        let rebooting = Conditions { reboots: 0.002, ..calm };
        for (conditions, most_split) in [
            (rebooting, 0.001),
            (Conditions { pauses: 0.002, outages: 0.002, ..rebooting }, 0.003),
            (Conditions { has_one_number: true, ..rebooting }, 0.005),
            (Conditions { disorder: 10_000, ..rebooting }, 0.1),
            (Conditions { mistimed: 0.1, ..calm }, 0.4),
        ] {
            let found = mistakes(conditions);
            assert!(found.merged == 0.0 && found.split <= most_split, "{found:?}");
        }
    }
}

#[test]
fn without_times_the_counter_places_nearly_every_frame() {
    for calm in devices() {
        let found = mistakes(Conditions { is_untimed: true, ..calm });
        assert!(found.merged < 0.0001 && found.split < 0.01, "{found:?}");
        let found =
            mistakes(Conditions { is_untimed: true, reboots: 0.002, outages: 0.002, ..calm });
        assert!(found.merged < 0.02 && found.split < 0.12, "{found:?}");
    }
}
