//! The sensors of a bundle that has several. Each has its own columns and its own f.

use serde::{Deserialize, Serialize};
use sidewire_data::WindowShape;

use crate::Schema;

/// The most bytes in a sensor's name.
const NAME_BYTES: usize = 64;

/// One of a bundle's sensors.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sensor {
    /// Its name, which is also part of its files' names.
    pub name: String,
    /// Its columns.
    pub x: Schema,
    /// How its readings are cut into windows, if they are.
    pub window: Option<WindowShape>,
    /// The longest pause that a training window could span, in milliseconds.
    pub max_gap_ms: Option<u64>,
    /// What first reads each column.
    pub x_extractors: Vec<String>,
    /// What each feature adds in the H-score stage, to S and to the earlier features of all sensors.
    pub gains: Vec<f64>,
    /// A part of its encoder's id, chosen so that no two of a bundle's sensors share a frame's tag.
    pub(crate) salt: u32,
}

impl Sensor {
    /// The most sensors in a bundle.
    pub const MOST: usize = 8;

    /// A sensor with no windows and no figures yet.
    pub fn new(name: String, x: Schema) -> Self {
        Self {
            name,
            x,
            window: None,
            max_gap_ms: None,
            x_extractors: Vec::new(),
            gains: Vec::new(),
            salt: 0,
        }
    }

    /// Says why these cannot be the names of a bundle's sensors, if they cannot.
    pub fn check_names(names: &[&str]) -> Result<(), String> {
        for (position, name) in names.iter().enumerate() {
            let is_plain = |each: char| each.is_alphanumeric() || "-_".contains(each);
            if !(1..=NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
                return Err(format!(
                    "{name:.80?} cannot name a sensor: use letters, digits, - and _, in 1 to \
                     {NAME_BYTES} bytes"
                ));
            }
            // Some file systems ignore letter case.
            if names[..position].iter().any(|other| other.to_lowercase() == name.to_lowercase()) {
                return Err(format!("the sensor {name:?} is named twice"));
            }
        }
        match names {
            [only] => Err(format!("{only:?} is the only sensor. For one sensor, use --x")),
            _ if names.len() > Self::MOST => {
                Err(format!("there are {} sensors; the limit is {}", names.len(), Self::MOST))
            }
            _ => Ok(()),
        }
    }
}

/// Some of a bundle's sensors. The one at position i is bit i.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SensorSet(u8);

impl SensorSet {
    /// No sensor.
    pub const NONE: Self = Self(0);

    /// From its form on the wire and in stores.
    #[doc(hidden)]
    pub fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// As [`Self::from_bits`] takes it.
    #[doc(hidden)]
    pub fn bits(self) -> u8 {
        self.0
    }

    /// Every one of `count` sensors.
    pub fn all(count: usize) -> Self {
        (0..count).collect()
    }

    /// Whether the sensor at `position` is among these.
    pub fn contains(self, position: usize) -> bool {
        position < Sensor::MOST && self.0 >> position & 1 == 1
    }

    /// These, but for the sensor at `position`.
    #[must_use]
    pub fn without(self, position: usize) -> Self {
        self.positions().filter(|&own| own != position).collect()
    }

    /// Those that an answer uses. `codes` says of each sensor whether its code is suspect, or has `None`
    /// if it has no code. One faulty sensor spoils no answer, but if all are suspect, they are all used.
    pub fn used(codes: impl IntoIterator<Item = Option<bool>>) -> Self {
        let mut present = Self::NONE;
        let mut sound = Self::NONE;
        for (position, is_suspect) in (0..Sensor::MOST).zip(codes) {
            present.0 |= u8::from(is_suspect.is_some()) << position;
            sound.0 |= u8::from(is_suspect == Some(false)) << position;
        }
        if sound == Self::NONE { present } else { sound }
    }

    /// In rising order.
    pub fn positions(self) -> impl Iterator<Item = usize> {
        (0..Sensor::MOST).filter(move |&position| self.contains(position))
    }

    /// The number of sensors.
    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Their names, where `names` are those of all the bundle's sensors.
    pub fn among(self, names: &[String]) -> Vec<String> {
        self.positions().filter_map(|position| names.get(position).cloned()).collect()
    }
}

/// A position past [`Sensor::MOST`] is left out.
impl FromIterator<usize> for SensorSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        let within = positions.into_iter().filter(|&position| position < Sensor::MOST);
        Self(within.fold(0, |bits, position| bits | 1 << position))
    }
}
