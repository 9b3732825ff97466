//! `manifest.json`: everything about a bundle but its weights.

mod description;
mod objective;
mod views;

use std::{collections::BTreeMap, fmt, time::Duration};

pub use description::{Description, Details, Refitted, RungScore, Scores};
pub use objective::{Objective, TrainingObjective};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sidewire_data::{SideWindow, WindowShape, Windows, limits};

use crate::{
    Basis, BundleId, EncoderId, Error, Estimate, Field, Kind, Posterior, Result, Schema, Sensor,
    SensorSet, id::hash_of,
};

/// The newest bundle format that this program reads.
const FORMAT_VERSION: u32 = 2;

/// A bundle has the oldest format whose readers all read its columns right, so that devices which
/// have not been upgraded can take most new bundles.
fn format_version_of(description: &Description, details: &Details) -> u32 {
    let mut fields = description.x.fields.iter().chain(&description.side.fields);
    let has_newer_field = fields.any(|field: &Field| {
        !field.missing.is_empty()
            || field.unit.is_some()
            || field.clock.is_some()
            || field.sound.is_some()
    });
    let has_newer_detail =
        details.numeric.is_some() || details.side_window.is_some() || !details.sensors.is_empty();
    if has_newer_field || has_newer_detail { 2 } else { 1 }
}

/// A bundle's manifest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    /// The bundle's id.
    pub id: BundleId,
    /// What the graphs read and mean.
    #[serde(flatten)]
    pub description: Description,
    /// More about its training.
    #[serde(default)]
    pub details: Details,
    files: BTreeMap<String, String>,
    /// The sensor whose device sees the bundle so. Its columns and windows then stand in the
    /// description, as those of a bundle with one sensor do.
    #[serde(skip)]
    own_sensor: Option<usize>,
}

impl std::ops::Deref for Manifest {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The id of a manifest whose own id is written as `written`. That is hashed as zeros, and line
/// endings do not count, so a checkout on Windows changes nothing.
fn id_of(text: &str, written: BundleId) -> BundleId {
    let blank = text.replacen(&written.to_string(), &BundleId(0).to_string(), 1).replace('\r', "");
    BundleId(hash_of(&blank))
}

impl Manifest {
    /// The text of the manifest for these files.
    pub(crate) fn write(
        description: Description,
        details: Details,
        files: &BTreeMap<String, Vec<u8>>,
    ) -> Result<String> {
        let files = files.iter().map(|(name, bytes)| (name.clone(), digest(bytes))).collect();
        let mut manifest = Self {
            format_version: format_version_of(&description, &details),
            id: BundleId(0),
            description,
            details,
            files,
            own_sensor: None,
        };
        manifest.make_tags_distinct();
        let text =
            serde_json::to_string_pretty(&manifest).map_err(|e| Error::bundle("manifest", e))?;
        let text = text + "\n";
        Ok(text.replacen(&manifest.id.to_string(), &id_of(&text, manifest.id).to_string(), 1))
    }

    /// Reads and verifies a manifest. `place` names it in errors.
    pub fn read(bytes: &[u8], place: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        let damaged =
            |cause: &dyn fmt::Display| Error::bundle(place, format!("it is damaged: {cause}"));
        let text = str::from_utf8(bytes).map_err(|error| damaged(&error))?;
        let Version { format_version } = serde_json::from_str(text).map_err(|e| damaged(&e))?;
        if format_version > FORMAT_VERSION {
            let cause = format!(
                "its format version {format_version} is newer than this program's {FORMAT_VERSION}. Upgrade Sidewire"
            );
            return Err(Error::bundle(place, cause));
        }
        let manifest: Self = serde_json::from_str(text).map_err(|error| damaged(&error))?;
        if id_of(text, manifest.id) != manifest.id {
            return Err(damaged(&"its content does not match its id"));
        }
        if !(1..=limits::K).contains(&manifest.quantiser.k)
            || !(2..=limits::CLASSES).contains(&manifest.labels.values().len())
            || !manifest.details_fit()
        {
            return Err(damaged(&"its k, labels, windows or clips are outside the limits"));
        }
        let names: Vec<&str> = manifest.details.sensors.iter().map(|one| &*one.name).collect();
        Sensor::check_names(&names).map_err(|cause| damaged(&cause))?;
        Ok(manifest)
    }

    fn details_fit(&self) -> bool {
        let Details { numeric, side_window, sensors, splits, .. } = &self.details;
        let labels = self.labels.values().len();
        let schemas = sensors.iter().map(|sensor| &sensor.x).chain([&self.x, &self.side]);
        let mut clips = schemas.flat_map(|schema| &schema.fields).filter_map(|field| field.sound);
        let mut windows = sensors.iter().filter_map(|sensor| sensor.window).chain(self.window);
        numeric.as_ref().is_none_or(|numeric| numeric.knots.each().len() == labels)
            && windows.all(|window| window.length > 0 && window.hop > 0)
            && splits.iter().all(|split| split.len() == sensors.len())
            && side_window
                .as_ref()
                .is_none_or(|window| (2..=limits::SIDE_WINDOW).contains(&window.length()))
            && clips.all(|clip| {
                limits::SAMPLE_RATES.contains(&clip.rate)
                    && limits::CLIP_SAMPLES.contains(&clip.length)
            })
    }

    /// The answer that `posterior` gives, if the bundle predicts a number. It came from `k` features of
    /// each of `sensors`.
    pub fn estimate_from(
        &self,
        posterior: &Posterior,
        k: usize,
        basis: Basis,
        sensors: SensorSet,
    ) -> Option<Estimate> {
        let numeric = self.details.numeric.as_ref()?;
        Some(numeric.knots.estimate(&posterior.0, numeric.tail(k, basis == Basis::Both, sensors)))
    }

    /// The columns of one side row. Where S is a window of them, each has one reading of it.
    pub fn side_row(&self) -> Schema {
        let mut row = self.side.clone();
        for channel in self.details.side_window.iter().flat_map(SideWindow::channels) {
            for field in row.fields.iter_mut().filter(|field| field.column == channel.column) {
                field.kind = Kind::Number;
                field.unit.clone_from(&channel.unit);
                field.optional = channel.optional;
            }
        }
        row
    }

    /// How the halves were trained.
    pub fn training_objective(&self) -> TrainingObjective {
        self.details.objective.unwrap_or(self.objective.into())
    }

    /// Cuts windows of `shape` as training did, keeping apart the readings that differ in a column
    /// of `by`. `time` is the column of times, and `max_gap` replaces training's.
    pub fn windows(
        &self,
        shape: WindowShape,
        by: Vec<String>,
        time: Option<String>,
        max_gap: Option<Duration>,
    ) -> Windows {
        let max_gap = max_gap.or(self.details.max_gap_ms.map(Duration::from_millis));
        // Training gives every column of one file the same list.
        let missing = self.x.fields.first().map(|field| field.missing.clone()).unwrap_or_default();
        Windows::new(shape, self.x.readings(), by).in_time(time, max_gap).with_missing(missing)
    }

    /// Names everything that turns a record into a code: the columns of X, f and the quantiser.
    /// Any bundle with the same encoder can decode this one's codes.
    ///
    /// Each of several sensors has its own: see [`Self::for_sensor`]. Theirs together make the bundle's.
    pub fn encoder(&self) -> EncoderId {
        if self.own_sensor.is_none() && !self.details.sensors.is_empty() {
            let each: Vec<String> =
                self.sensor_views().iter().map(|own| own.encoder().into()).collect();
            return EncoderId(hash_of(&each.concat()));
        }
        // Spools and stores hold encoder ids, so this text never changes for an existing bundle.
        let columns: Vec<_> =
            self.x.fields.iter().map(|field| (&field.column, &field.kind)).collect();
        let mut parts = serde_json::json!({
            "graph": self.files.get(&self.edge_file()),
            "columns": columns,
            "k": self.quantiser.k,
            "bits": self.quantiser.bits,
        });
        let clips: Vec<_> = self.x.fields.iter().filter_map(|field| field.sound).collect();
        if !clips.is_empty() {
            parts["clips"] = serde_json::json!(clips);
        }
        if let Some(sensor) = self.sensor() {
            parts["salt"] = sensor.salt.into();
        }
        EncoderId(hash_of(&parts.to_string()))
    }

    pub(crate) fn lists(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub(crate) fn vouches_for(&self, name: &str, bytes: &[u8]) -> bool {
        self.files.get(name) == Some(&digest(bytes))
    }
}
