//! The result line that `predict`, `edge` and `results` print.

use std::io::{self, Write};

use serde::{Deserialize, Serialize, Serializer};
use sidewire_data::{Shortfall, Time};

use crate::{BundleId, Estimate};

/// What an answer rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Basis {
    /// The code and S, or all that a bundle without S has.
    Both,
    /// The code alone: the key has no side row at the sample's time, or too few for a window.
    SideMissing,
    /// The code alone: the side row is too old, or its window would span a gap.
    SideStale,
    /// The code alone, on the device: the cloud is late, and its answer follows.
    Offline,
    /// Nothing: the code cannot be decoded.
    Rejected,
}

impl Basis {
    /// The name in result lines and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Both => "both",
            Self::SideMissing => "side_missing",
            Self::SideStale => "side_stale",
            Self::Offline => "offline",
            Self::Rejected => "rejected",
        }
    }
}

impl From<Shortfall> for Basis {
    fn from(shortfall: Shortfall) -> Self {
        if shortfall == Shortfall::Stale { Self::SideStale } else { Self::SideMissing }
    }
}

impl Serialize for Basis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Why a sample's X is unlike the training rows, so that its answer should not be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Suspect {
    /// A value is missing where training had none missing.
    Missing,
    /// A value is far outside the range that training saw.
    OutOfRange,
}

impl Suspect {
    /// The name in result lines and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::OutOfRange => "out_of_range",
        }
    }
}

impl Serialize for Suspect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The fields that a result line has only where they apply.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Remarks {
    /// The answer, where the bundle predicts a number. The line then has no label or confidence.
    #[serde(flatten)]
    pub estimate: Option<Estimate>,
    /// The time of the side row that was used, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_time: Option<Time>,
    /// Why the answer should not be trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Suspect>,
    /// The sensors whose codes were used, where the bundle has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sensors: Vec<String>,
}

impl Remarks {
    /// Remarks with these fields, and no others.
    pub fn new(side_time: Option<Time>, suspect: Option<Suspect>) -> Self {
        Self { side_time, suspect, ..Self::default() }
    }

    /// The same, for a line whose answer may be a number.
    #[must_use]
    pub fn with_estimate(self, estimate: Option<Estimate>) -> Self {
        Self { estimate, ..self }
    }

    /// The same, for a line whose bundle may have several sensors.
    #[must_use]
    pub fn with_sensors(self, sensors: Vec<String>) -> Self {
        Self { sensors, ..self }
    }
}

/// Labels with their probabilities, written as a JSON object.
#[derive(Debug, Clone, Copy)]
pub struct Probabilities<'a>(pub &'a [String], pub &'a [f32]);

impl Serialize for Probabilities<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1))
    }
}

/// One sample's result.
#[derive(Debug, Clone, Serialize)]
pub struct ResultLine<'a> {
    /// The device that took the sample.
    pub device: &'a str,
    /// The device's spool. A new spool has a new epoch.
    pub epoch: u64,
    /// The sample's number in that spool, from 0.
    pub seq: u64,
    /// The key of its side row.
    pub key: &'a str,
    /// When it was taken.
    pub time: Option<Time>,
    /// The bundle that answered. For a rejected sample, the one that made the code.
    pub bundle: BundleId,
    /// The MAP label, spelt as in the training file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<&'a str>,
    /// The label's probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f32>,
    /// The features that were used.
    pub k: usize,
    /// What the answer rests on.
    pub basis: Basis,
    /// Every label's probability, when asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probabilities: Option<Probabilities<'a>>,
    /// Why a sample was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
    /// A rejected sample's code, in hexadecimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Where `results --cursor` goes on from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<&'a str>,
}

impl ResultLine<'_> {
    /// Writes the line, with its line ending.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_with(Remarks::default(), out)
    }

    /// Writes the line with `remarks` among its fields.
    pub fn write_with(&self, remarks: Remarks, out: &mut impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            line: &'a ResultLine<'a>,
            #[serde(flatten)]
            remarks: Remarks,
        }
        let unlabelled = ResultLine { label: None, confidence: None, ..self.clone() };
        let line = if remarks.estimate.is_some() { &unlabelled } else { self };
        serde_json::to_writer(&mut *out, &Whole { line, remarks })?;
        out.write_all(b"\n")
    }
}
