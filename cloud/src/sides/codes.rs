//! Other sensors' codes, which are side information too.
//!
//! Each is stored as a side row, under a key that is made of its sensor's name and its own key. So it is
//! found as of a time, shared by replicas and deleted by retention as S is. A code is mostly read once by
//! each other sensor, so none is cached.

use serde::{Deserialize, Serialize};
use sidewire_model::EncoderId;
use sidewire_service::delivery::{Batch, Sample};

use super::Freshness;
use crate::{
    error::{Error, Result, check_name},
    store::{SideRow, Store},
};

/// It starts the key of every code's row. Unicode keeps it for a program's own use, and no text has it.
const CODE_MARK: char = '\u{fdd0}';

/// One sample's code, as other sensors find it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SensorCode {
    pub(crate) encoder: EncoderId,
    pub(crate) k: u32,
    #[serde(with = "hex")]
    pub(crate) code: Vec<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_suspect: bool,
}

/// What a sensor has for some key and time.
#[derive(Clone)]
pub(crate) struct FoundCode {
    /// There is none if it is missing or stale.
    pub(crate) code: Option<SensorCode>,
    /// Whether a better one may still be on its way.
    pub(crate) worth_waiting: bool,
}

/// Fails unless `key` can be a sample's or a side row's.
pub(crate) fn check_key(key: &str) -> Result<()> {
    if key.starts_with(CODE_MARK) {
        return Err(Error::invalid("a key cannot start with U+FDD0, which is no character"));
    }
    check_name("key", key)
}

/// A sensor's name has no space, so the first one ends it.
fn row_key(sensor: &str, key: &str) -> String {
    format!("{CODE_MARK}{sensor} {key}")
}

/// The row of `sample`, which is in `batch`. `encoder` is that of the sensor.
pub(crate) fn code_row(
    sensor: &str,
    encoder: EncoderId,
    batch: &Batch,
    sample: Sample<'_>,
) -> SideRow {
    let code = SensorCode {
        encoder,
        k: batch.codes.k,
        code: sample.code.to_vec(),
        is_suspect: sample.suspect.is_some(),
    };
    SideRow {
        key: row_key(sensor, sample.key),
        time: Some(sample.time),
        json: serde_json::json!(code).to_string(),
    }
}

/// The latest code of `sensor` for each key and time.
pub(crate) fn find_codes(
    store: &mut dyn Store,
    sensor: &str,
    wanted: &[(&str, i64)],
    freshness: Freshness,
) -> Result<Vec<FoundCode>> {
    let keys: Vec<String> = wanted.iter().map(|(key, _)| row_key(sensor, key)).collect();
    let asked: Vec<(&str, i64)> =
        keys.iter().zip(wanted).map(|(key, &(_, time))| (&**key, time)).collect();
    let rows = store.as_of(&asked)?.into_iter().zip(wanted).map(|(row, &(_, time))| {
        let age = time.saturating_sub(row.from);
        let json = row.json.filter(|_| !freshness.is_stale(age));
        let code = json.and_then(|json| serde_json::from_str(&json).ok());
        FoundCode { worth_waiting: code.is_none() || freshness.may_be_behind(age, row.until), code }
    });
    Ok(rows.collect())
}
