//! A sample that is kept for training, with its late label or its raw X. It can outlive its result.

use prost::Message;
use sha2::{Digest, Sha256};
use sidewire_model::BundleId;
use sidewire_service::delivery::{Origin, SampleId, Source};

use crate::error::{Error, Result};

/// Each has its samples in the order of their [places](Kept::place).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shelf {
    Labels,
    Raw,
}

impl Shelf {
    /// Of its table, or its key.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Labels => "labels",
            Self::Raw => "raw_samples",
        }
    }

    /// The most samples that are written, read or deleted at once.
    pub(crate) fn step(self) -> usize {
        match self {
            Self::Labels => 1000,
            Self::Raw => 32,
        }
    }
}

/// The right answer to a sample.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Truth {
    Class(String),
    Number(f64),
}

/// How an answer compares with the truth.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Score {
    Class { confidence: f32, is_right: bool },
    Number { error: f64, is_covered: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Kept {
    pub(crate) id: SampleId,
    pub(crate) key: String,
    pub(crate) time: i64,
    pub(crate) origin: Origin,
    pub(crate) k: u32,
    pub(crate) code: Vec<u8>,
    /// Whether its side row was too old to be used.
    pub(crate) is_side_stale: bool,
    /// It has one on the shelf of labels.
    pub(crate) truth: Option<Truth>,
    /// How far the label's time was from the sample's, in milliseconds.
    pub(crate) distance: u64,
    /// With the bundle that answered, if one gave an answer of the truth's kind.
    pub(crate) score: Option<(BundleId, Score)>,
    /// A JSON object of X's columns, on the shelf of raw samples.
    pub(crate) raw: String,
}

#[derive(Message)]
struct KeptRecord {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(uint64, tag = "2")]
    epoch: u64,
    #[prost(uint64, tag = "3")]
    seq: u64,
    #[prost(string, tag = "4")]
    key: String,
    #[prost(sint64, tag = "5")]
    time: i64,
    #[prost(fixed64, tag = "6")]
    bundle: u64,
    #[prost(fixed64, tag = "7")]
    encoder: u64,
    #[prost(uint32, tag = "8")]
    k: u32,
    #[prost(bytes, tag = "9")]
    code: Vec<u8>,
    #[prost(bool, tag = "10")]
    is_side_stale: bool,
    #[prost(string, optional, tag = "11")]
    class: Option<String>,
    #[prost(double, optional, tag = "12")]
    number: Option<f64>,
    #[prost(message, optional, tag = "13")]
    score: Option<ScoreRecord>,
    #[prost(string, tag = "14")]
    raw: String,
    #[prost(uint64, tag = "15")]
    distance: u64,
}

#[derive(Message)]
struct ScoreRecord {
    #[prost(fixed64, tag = "1")]
    bundle: u64,
    #[prost(float, tag = "2")]
    confidence: f32,
    /// Only a number has one.
    #[prost(double, optional, tag = "3")]
    error: Option<f64>,
    /// The class is the right one, or the interval holds the number.
    #[prost(bool, tag = "4")]
    is_right: bool,
}

impl ScoreRecord {
    fn new((BundleId(bundle), score): (BundleId, Score)) -> Self {
        match score {
            Score::Class { confidence, is_right } => {
                Self { bundle, confidence, error: None, is_right }
            }
            Score::Number { error, is_covered } => {
                Self { bundle, confidence: 0.0, error: Some(error), is_right: is_covered }
            }
        }
    }

    fn read(self) -> (BundleId, Score) {
        let Self { bundle, confidence, error, is_right } = self;
        let of_number = |error| Score::Number { error, is_covered: is_right };
        (BundleId(bundle), error.map_or(Score::Class { confidence, is_right }, of_number))
    }
}

/// It sorts after the places of all earlier samples, and before all others.
pub(crate) fn place_before(time: i64) -> String {
    format!("{:016x}", time.cast_unsigned() ^ 1 << 63)
}

impl Kept {
    /// Its name in a store: hexadecimal digits, which sort by time. One sample always has the same.
    pub(crate) fn place(&self) -> String {
        let SampleId { source: Source { device, epoch }, seq } = &self.id;
        let source = Sha256::digest(format!("{epoch} {device}"));
        format!("{}{}{seq:016x}", place_before(self.time), hex::encode(&source[..12]))
    }

    /// About the bytes that it takes in a store.
    pub(crate) fn bytes(&self) -> usize {
        let class = if let Some(Truth::Class(class)) = &self.truth { class.len() } else { 0 };
        160 + self.id.source.device.len()
            + self.key.len()
            + self.code.len()
            + class
            + self.raw.len()
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let (class, number) = match &self.truth {
            Some(Truth::Class(class)) => (Some(class.clone()), None),
            Some(Truth::Number(number)) => (None, Some(*number)),
            None => (None, None),
        };
        let record = KeptRecord {
            device: self.id.source.device.to_string(),
            epoch: self.id.source.epoch,
            seq: self.id.seq,
            key: self.key.clone(),
            time: self.time,
            bundle: self.origin.bundle.0,
            encoder: self.origin.encoder_number(),
            k: self.k,
            code: self.code.clone(),
            is_side_stale: self.is_side_stale,
            class,
            number,
            score: self.score.map(ScoreRecord::new),
            raw: self.raw.clone(),
            distance: self.distance,
        };
        record.encode_to_vec()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let record = KeptRecord::decode(bytes).map_err(Error::store)?;
        let source = Source { device: record.device.into(), epoch: record.epoch };
        Ok(Self {
            id: SampleId { source, seq: record.seq },
            key: record.key,
            time: record.time,
            origin: Origin::from_numbers(record.bundle, record.encoder),
            k: record.k,
            code: record.code,
            is_side_stale: record.is_side_stale,
            truth: record.class.map(Truth::Class).or(record.number.map(Truth::Number)),
            score: record.score.map(ScoreRecord::read),
            raw: record.raw,
            distance: record.distance,
        })
    }
}
