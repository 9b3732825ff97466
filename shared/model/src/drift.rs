//! Whether a device's samples are still like the held-out rows, with no labels.
//!
//! A sample's *traits* come from its code, and from the answer that the code and S gave together. Whatever
//! classes a healthy device meets, the mean of its traits is a mixture of those classes' means. So drift
//! is the distance from the nearest such mixture, against what chance would give.

use serde::{Deserialize, Serialize};

use crate::{Manifest, Posterior};

/// With more classes, few have enough held-out rows, and a bundle has no profiles.
const MOST_CLASSES: usize = 64;
/// A number's knots are put in so many groups, which stand for classes.
const GROUPS_OF_KNOTS: usize = 8;
/// The features that count by their values and squares, and the first ones that also count by their cells.
const FEATURES: usize = 8;
const BINNED_FEATURES: usize = 2;
const BINS: usize = 8;

/// After each block of samples, the earlier ones count for less. A window is then worth [`WINDOW`] equal
/// samples, and 95% of it is replaced in 300.
const BLOCK: u64 = 25;
const DECAY: f32 = 0.78;
/// The number of samples that a full window is worth.
pub const WINDOW: usize = 200;
/// A mean of fewer is too far from normal to be judged.
const FEWEST_SAMPLES: u64 = 100;

/// How samples of one bundle and rung become traits.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Traits {
    features: usize,
    labels: usize,
    /// The classes, or the groups of knots.
    pub groups: usize,
    /// For one of several sensors. Its answers would change with another's fault or silence, and
    /// blame the wrong device.
    #[serde(default)]
    ignores_answers: bool,
}

/// What the cloud answered.
#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    /// The class, or the knot that is nearest to the value.
    pub label: usize,
    /// It is 0 for a number.
    pub confidence: f32,
}

impl Outcome {
    /// As a result would have it.
    pub fn of(manifest: &Manifest, posterior: &Posterior) -> Self {
        let (label, confidence) = match &manifest.details.numeric {
            Some(numeric) => (numeric.knots.nearest(numeric.knots.mean(&posterior.0)), 0.0),
            None => posterior.best(),
        };
        Self { label, confidence }
    }
}

impl Traits {
    /// For codes of `k` features or more. `None` if the bundle has too many classes.
    pub fn new(manifest: &Manifest, k: usize) -> Option<Self> {
        let labels = manifest.labels.values().len();
        let groups =
            if manifest.details.numeric.is_some() { labels.min(GROUPS_OF_KNOTS) } else { labels };
        let ignores_answers = manifest.sensor_count() > 1;
        let traits = Self { features: k.min(FEATURES), labels, groups, ignores_answers };
        (groups <= MOST_CLASSES).then_some(traits)
    }

    /// The number of traits.
    pub fn width(self) -> usize {
        1 + self.groups + 2 * self.features + BINS * self.features.min(BINNED_FEATURES)
    }

    /// The group of a class or a knot.
    pub fn group(self, label: usize) -> usize {
        label.min(self.labels - 1) * self.groups / self.labels
    }

    /// Adds a sample's traits to `sums`, which has one for each.
    pub fn add(self, features: impl Iterator<Item = f32>, outcome: Outcome, sums: &mut [f32]) {
        if !self.ignores_answers {
            sums[0] += outcome.confidence;
            sums[1 + self.group(outcome.label)] += 1.0;
        }
        let (moments, cells) = sums[1 + self.groups..].split_at_mut(2 * self.features);
        for (at, feature) in features.take(self.features).enumerate() {
            // Without a quantiser a feature has no bounds, and one wild sample would be an alarm.
            let feature = feature.clamp(-2.0, 2.0);
            moments[2 * at] += feature;
            moments[2 * at + 1] += feature * feature;
            if at < BINNED_FEATURES {
                let cell = ((feature + 1.0) / 2.0 * BINS as f32) as usize;
                cells[at * BINS + cell.min(BINS - 1)] += 1.0;
            }
        }
    }
}

/// The held-out rows of one true class, along a profile's axes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClassProfile {
    /// How many there were.
    pub rows: f32,
    /// Along each axis.
    pub mean: Vec<f32>,
    /// Of one sample, along each axis.
    pub variance: Vec<f32>,
}

/// Healthy samples at one rung, with S or without.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Profile {
    /// It serves from this rung up to that of the next profile.
    pub k: usize,
    /// Whether the answers used S. Traits that ignore the answers serve either way.
    pub with_side: bool,
    /// The position of the sensor that made the codes.
    #[serde(default)]
    pub sensor: usize,
    /// What the axes read.
    pub traits: Traits,
    /// Along them, a class's traits are about uncorrelated. Each has a weight for every trait.
    pub axes: Vec<Vec<f32>>,
    /// Those that had held-out rows. It is never empty.
    pub classes: Vec<ClassProfile>,
    /// The distance at which a device alarms.
    pub threshold: f32,
}

/// The sum of the products.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Profile {
    /// The shares of the classes whose mixture is nearest to `point`, and what is left of the point.
    /// Each step moves share from the class that pulls the wrong way most to the one that helps most.
    fn nearest_mixture(&self, point: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let classes = self.classes.len();
        let mut shares = vec![1.0 / classes as f32; classes];
        let mut left = point.to_vec();
        for class in &self.classes {
            left.iter_mut()
                .zip(&class.mean)
                .for_each(|(left, mean)| *left -= mean / classes as f32);
        }
        for _ in 0..8 * classes {
            let pulls: Vec<f32> =
                self.classes.iter().map(|class| dot(&class.mean, &left)).collect();
            let by_pull = |a: &usize, b: &usize| pulls[*a].total_cmp(&pulls[*b]);
            let to = (0..classes).max_by(by_pull).unwrap_or(0);
            let from =
                (0..classes).filter(|&class| shares[class] > 0.0).min_by(by_pull).unwrap_or(to);
            if pulls[to] - pulls[from] < 1e-3 {
                break;
            }
            let way: Vec<f32> = self.classes[to]
                .mean
                .iter()
                .zip(&self.classes[from].mean)
                .map(|(to, from)| to - from)
                .collect();
            let moved = ((pulls[to] - pulls[from]) / dot(&way, &way)).min(shares[from]);
            shares[to] += moved;
            shares[from] -= moved;
            left.iter_mut().zip(&way).for_each(|(left, way)| *left -= moved * way);
        }
        (shares, left)
    }

    /// How far the mean of so many `samples`, along the axes, is from every mixture of the classes.
    /// By chance it is about 1, or less.
    pub fn distance(&self, point: &[f32], samples: f32) -> f32 {
        let (shares, left) = self.nearest_mixture(point);
        let mut variances = vec![0.0; left.len()];
        for (class, share) in self.classes.iter().zip(shares) {
            // The device's mean is uncertain, and so is the class's own.
            let noise = share / samples + share * share / class.rows;
            variances.iter_mut().zip(&class.variance).for_each(|(sum, own)| *sum += noise * own);
        }
        let squares: f32 =
            left.iter().zip(variances).map(|(left, variance)| left * left / variance).sum();
        (squares / left.len() as f32).sqrt()
    }

    fn is_sound(&self) -> bool {
        let Traits { features, labels, groups, .. } = self.traits;
        let fits = |class: &ClassProfile| {
            class.mean.len() == self.axes.len() && class.variance.len() == self.axes.len()
        };
        features <= FEATURES
            && (1..=labels.min(MOST_CLASSES)).contains(&groups)
            && self.axes.iter().all(|axis| axis.len() == self.traits.width())
            && !self.classes.is_empty()
            && self.classes.iter().all(fits)
    }
}

/// The contents of a bundle's `drift.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Profiles {
    /// In rising order of `k`.
    pub profiles: Vec<Profile>,
}

impl Profiles {
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes)
            .ok()
            .filter(|all: &Self| all.profiles.iter().all(Profile::is_sound))
    }

    /// The position of the profile for a sample of `k` features from the sensor at `sensor`.
    pub fn position(&self, sensor: usize, k: usize, with_side: bool) -> Option<usize> {
        self.profiles.iter().rposition(|profile| {
            let suits_the_answer = profile.with_side == with_side || profile.traits.ignores_answers;
            profile.sensor == sensor && profile.k <= k && suits_the_answer
        })
    }
}

/// A device's recent samples under one profile.
#[derive(Debug, Clone, Default)]
pub struct Window {
    /// Of each trait, weighted.
    pub sums: Vec<f32>,
    /// All that have been added.
    pub samples: u64,
}

impl Window {
    /// Returns whether the sample ended a block, so that the drift is worth working out again.
    pub fn add(
        &mut self,
        traits: Traits,
        features: impl Iterator<Item = f32>,
        outcome: Outcome,
    ) -> bool {
        self.sums.resize(traits.width(), 0.0);
        traits.add(features, outcome, &mut self.sums);
        self.samples += 1;
        let ends_a_block = self.samples.is_multiple_of(BLOCK);
        if ends_a_block {
            self.sums.iter_mut().for_each(|sum| *sum *= DECAY);
        }
        ends_a_block
    }

    /// The sum of the samples' weights, each raised to `power`.
    fn weight(&self, power: i32) -> f32 {
        let decay = DECAY.powi(power);
        let blocks = (self.samples / BLOCK).min(1000) as i32;
        (self.samples % BLOCK) as f32
            + BLOCK as f32 * decay * (1.0 - decay.powi(blocks)) / (1.0 - decay)
    }

    /// The distance as a share of the threshold, so that 1 is an alarm. `None` with too few samples.
    pub fn drift(&self, profile: &Profile) -> Option<f32> {
        let weight = self.weight(1);
        let point: Vec<f32> =
            profile.axes.iter().map(|axis| dot(axis, &self.sums) / weight).collect();
        let samples = weight * weight / self.weight(2);
        (self.samples >= FEWEST_SAMPLES)
            .then(|| profile.distance(&point, samples) / profile.threshold)
    }
}
