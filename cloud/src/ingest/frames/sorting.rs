//! Reads frames, and sorts them into those to store, those to hold and those to refuse.

use std::{collections::BTreeMap, sync::Arc};

use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};
use sidewire_model::frame::Frame;

use super::{batches::Readable, keys::DeviceKeys};
use crate::{
    access::Scope,
    bundles::{Catalog, Untagged},
    error::{Result, check_name},
    store::Arrival,
};

/// Added to a tag's number for frames that came while two encoders had it. They may be either's, so
/// they are not answered merely because one has gone.
pub(super) const WHILE_SHARED: u64 = 1 << 33;

/// What became of a frame. Nothing more is to be gained from sending it again.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Verdict {
    /// Each of its samples has a durable result.
    Stored,
    /// It is durable, and waits for a bundle, for this reason.
    Held(String),
    /// It is not a frame that any bundle makes, for this reason.
    Bad(String),
}

/// What has one counter: a device, or one of its sensors.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FrameSource {
    pub(super) device: Arc<str>,
    /// One of a bundle's several.
    sensor: Option<String>,
}

impl FrameSource {
    pub(super) fn track_name(&self) -> String {
        match &self.sensor {
            None => format!("track {}", self.device),
            Some(sensor) => format!("sensor track {sensor} {}", self.device),
        }
    }

    /// Keeps apart the epochs of two sensors that started together. It is even, as a boot's epoch is.
    pub(super) fn epoch_mask(&self) -> u64 {
        let hash = self.sensor.iter().flat_map(Sha256::digest);
        hash.take(6).fold(0, |mask, byte| mask << 8 | u64::from(byte)) & !1
    }
}

/// Frames that have been read and not yet stored.
#[derive(Default)]
pub(super) struct Sorted {
    pub(super) by_source: BTreeMap<FrameSource, Vec<Readable>>,
    /// Each with its tag's number.
    pub(super) to_hold: Vec<(u64, Arrival)>,
    pub(super) bytes: usize,
}

/// What decides where a frame goes.
pub(super) struct Rules<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) keys: &'a DeviceKeys,
    /// The limits of the token that brought the frames.
    pub(super) scope: Option<&'a Scope>,
}

impl Rules<'_> {
    fn check_scope(&self, frame: &Frame, device: &Arc<str>) -> Result<(), String> {
        let Some(scope) = self.scope else { return Ok(()) };
        if scope.sensor.is_some() {
            // A frame that was held could turn out to be another sensor's.
            let served = self.catalog.tagged(frame.tag).map_err(|cause| {
                format!("a token for one sensor cannot have a frame held: {cause}")
            })?;
            scope.check_sensor(served.sensor()).map_err(|error| error.to_string())?;
        }
        let usual_key = self.keys.of(device);
        let samples = frame.samples.iter();
        let keys = samples.map(|one| if one.key.is_empty() { &*usual_key } else { &one.key });
        scope.check_keys(keys).map_err(|error| error.to_string())
    }
}

const NOT_RAW: &str = "it is hexadecimal or JSON, and a frame's own bytes are wanted";

/// Whether these are the printed form of a frame. Under one frame in 10^10 looks so.
fn is_text(bytes: &[u8]) -> bool {
    let text = bytes.trim_ascii();
    let is_hexadecimal = text.iter().all(u8::is_ascii_hexdigit);
    let is_json = text.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(text).is_ok();
    text.len() >= 10 && (is_hexadecimal || is_json)
}

impl Sorted {
    /// Gives the source of a frame that is to be stored, and the verdict on any other.
    pub(super) fn add(
        &mut self,
        arrival: &Arrival,
        rules: &Rules<'_>,
    ) -> Result<FrameSource, Verdict> {
        let not_raw = || Verdict::Bad(NOT_RAW.to_owned());
        let named = check_name("device name", &arrival.device).map_err(|error| error.to_string());
        let read = || Frame::read(&arrival.bytes, arrival.time).map_err(|cause| cause.to_string());
        let frame = match named.and_then(|()| read()) {
            Ok(frame) => frame,
            Err(_) if is_text(&arrival.bytes) => return Err(not_raw()),
            Err(cause) => return Err(Verdict::Bad(cause)),
        };
        rules.check_scope(&frame, &arrival.device).map_err(Verdict::Bad)?;
        let served = match rules.catalog.tagged(frame.tag) {
            Ok(served) => Arc::clone(served),
            Err(_) if is_text(&arrival.bytes) => return Err(not_raw()),
            Err(cause) => {
                self.bytes += arrival.stored_bytes();
                let shelf = if let Untagged::Shared { .. } = cause { WHILE_SHARED } else { 0 };
                self.to_hold.push((shelf + frame.tag.number(), arrival.clone()));
                return Err(Verdict::Held(cause.to_string()));
            }
        };
        let readable = Readable { is_timed: arrival.is_timed || frame.has_clock, frame, served };
        readable.check().map_err(Verdict::Bad)?;

        let samples = readable.frame.samples.iter();
        self.bytes +=
            samples.map(|sample| 96 + sample.key.len() + sample.code.len()).sum::<usize>();
        let sensor = readable.served.sensor().map(str::to_owned);
        let source = FrameSource { device: Arc::clone(&arrival.device), sensor };
        self.by_source.entry(source.clone()).or_default().push(readable);
        Ok(source)
    }
}
