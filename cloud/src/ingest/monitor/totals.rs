//! Sums over results, by device, bundle and time. Those of two sets of results add up.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use sidewire_model::{Basis, BundleId};

use crate::store::{Glance, Kept, Score};

const MINUTE: i64 = 60_000;
/// The steps of a timeline, in minutes. Each divides the next, and past the last they grow fourfold.
const STEPS: [i64; 6] = [1, 5, 15, 60, 360, 1440];
const MOST_STEPS: usize = 400;
const CONFIDENCE_BINS: usize = 10;

/// Sums over samples that have a late label. They are never stored, since a label can be corrected.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Scores {
    #[prost(uint64, tag = "1")]
    pub(super) classes: u64,
    #[prost(uint64, tag = "2")]
    pub(super) right: u64,
    /// For each tenth of confidence, the confidences less the right answers.
    #[prost(double, repeated, tag = "3")]
    pub(super) overconfidence: Vec<f64>,
    #[prost(uint64, tag = "4")]
    pub(super) numbers: u64,
    #[prost(uint64, tag = "5")]
    pub(super) covered: u64,
    #[prost(double, tag = "6")]
    pub(super) errors: f64,
    #[prost(double, tag = "7")]
    pub(super) squared_errors: f64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Sums {
    #[prost(uint64, tag = "1")]
    pub(super) samples: u64,
    #[prost(uint64, tag = "2")]
    pub(super) suspects: u64,
    #[prost(uint64, tag = "3")]
    pub(super) without_side: u64,
    /// The samples whose answer is a number. The others have a confidence.
    #[prost(uint64, tag = "4")]
    pub(super) numbers: u64,
    #[prost(double, tag = "5")]
    pub(super) confidences: f64,
    #[prost(double, tag = "6")]
    pub(super) values: f64,
    /// The latest sample's time and bundle, if there is a sample.
    #[prost(sint64, tag = "7")]
    pub(super) latest: i64,
    #[prost(fixed64, tag = "8")]
    pub(super) bundle: u64,
    #[prost(message, optional, boxed, tag = "9")]
    pub(super) scores: Option<Box<Scores>>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct BundleSums {
    #[prost(message, required, tag = "1")]
    pub(super) sums: Sums,
    /// The samples with each answer. A number counts under its nearest knot, while its bundle is served.
    #[prost(map = "string, uint64", tag = "2")]
    pub(super) mix: HashMap<String, u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Totals {
    #[prost(map = "string, message", tag = "1")]
    pub(super) devices: HashMap<String, Sums>,
    #[prost(btree_map = "fixed64, message", tag = "2")]
    pub(super) bundles: BTreeMap<u64, BundleSums>,
    /// By the start of each step that has a sample.
    #[prost(btree_map = "sint64, message", tag = "3")]
    pub(super) timeline: BTreeMap<i64, Sums>,
    /// How often the step has grown.
    #[prost(uint32, tag = "4")]
    coarseness: u32,
}

/// Changes the value under `name`, and copies the name only if it is new.
fn named<T: Default>(map: &mut HashMap<String, T>, name: &str, change: impl FnOnce(&mut T)) {
    match map.get_mut(name) {
        Some(value) => change(value),
        None => change(map.entry(name.to_owned()).or_default()),
    }
}

impl Scores {
    fn add(&mut self, score: Score) {
        match score {
            Score::Class { confidence, is_right } => {
                self.classes += 1;
                self.right += u64::from(is_right);
                self.overconfidence.resize(CONFIDENCE_BINS, 0.0);
                let bin = ((confidence * CONFIDENCE_BINS as f32) as usize).min(CONFIDENCE_BINS - 1);
                self.overconfidence[bin] += f64::from(confidence) - f64::from(is_right);
            }
            Score::Number { error, is_covered } => {
                self.numbers += 1;
                self.covered += u64::from(is_covered);
                self.errors += error.abs();
                self.squared_errors += error * error;
            }
        }
    }

    fn join(&mut self, other: &Self) {
        self.classes += other.classes;
        self.right += other.right;
        self.overconfidence.resize(CONFIDENCE_BINS, 0.0);
        self.overconfidence
            .iter_mut()
            .zip(&other.overconfidence)
            .for_each(|(own, more)| *own += more);
        self.numbers += other.numbers;
        self.covered += other.covered;
        self.errors += other.errors;
        self.squared_errors += other.squared_errors;
    }
}

impl Sums {
    fn of_result(result: &Glance<'_>) -> Self {
        let answer = result.answer;
        Self {
            samples: 1,
            suspects: result.is_suspect.into(),
            without_side: (answer.basis != Basis::Both).into(),
            numbers: answer.estimate.is_some().into(),
            confidences: answer.confidence.into(),
            values: answer.estimate.map_or(0.0, |estimate| estimate.value),
            latest: result.time,
            bundle: result.bundle.0,
            scores: None,
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        if other.samples > 0 && (self.samples == 0 || other.latest >= self.latest) {
            self.latest = other.latest;
            self.bundle = other.bundle;
        }
        self.samples += other.samples;
        self.suspects += other.suspects;
        self.without_side += other.without_side;
        self.numbers += other.numbers;
        self.confidences += other.confidences;
        self.values += other.values;
        if let Some(scores) = &other.scores {
            self.scores.get_or_insert_default().join(scores);
        }
    }
}

impl Totals {
    /// In milliseconds.
    pub(super) fn step(&self) -> i64 {
        let listed = (self.coarseness as usize).min(STEPS.len() - 1);
        (MINUTE * STEPS[listed]) << (2 * (self.coarseness as usize - listed))
    }

    fn coarsen(&mut self) {
        self.coarseness += 1;
        for (start, sums) in std::mem::take(&mut self.timeline) {
            self.step_at(start).join(&sums);
        }
    }

    /// Lengthens the step until at most `most` have a sample.
    pub(super) fn keep_steps_within(&mut self, most: usize) {
        while self.timeline.len() > most {
            self.coarsen();
        }
    }

    fn step_at(&mut self, time: i64) -> &mut Sums {
        let start = time - time.rem_euclid(self.step());
        self.timeline.entry(start).or_default()
    }

    /// `label` is what it counts as in the mix.
    pub(super) fn add_result(&mut self, result: &Glance<'_>, label: &str) {
        let one = Sums::of_result(result);
        named(&mut self.devices, result.device, |sums| sums.join(&one));
        let bundle = self.bundles.entry(result.bundle.0).or_default();
        bundle.sums.join(&one);
        if !label.is_empty() {
            named(&mut bundle.mix, label, |count| *count += 1);
        }
        self.step_at(result.time).join(&one);
        self.keep_steps_within(MOST_STEPS);
    }

    pub(super) fn add_label(&mut self, sample: &Kept, bundle: BundleId, score: Score) {
        let add = |sums: &mut Sums| sums.scores.get_or_insert_default().add(score);
        named(&mut self.devices, &sample.id.source.device, add);
        add(&mut self.bundles.entry(bundle.0).or_default().sums);
        add(self.step_at(sample.time));
        self.keep_steps_within(MOST_STEPS);
    }

    pub(super) fn join(&mut self, other: &Self) {
        for (device, more) in &other.devices {
            named(&mut self.devices, device, |sums| sums.join(more));
        }
        for (id, more) in &other.bundles {
            let bundle = self.bundles.entry(*id).or_default();
            bundle.sums.join(&more.sums);
            more.mix
                .iter()
                .for_each(|(label, more)| named(&mut bundle.mix, label, |count| *count += more));
        }
        while self.coarseness < other.coarseness {
            self.coarsen();
        }
        other.timeline.iter().for_each(|(start, more)| self.step_at(*start).join(more));
        self.keep_steps_within(MOST_STEPS);
    }
}
