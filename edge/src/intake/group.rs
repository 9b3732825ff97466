//! Samples on their way to f.

use std::sync::{Arc, Once};

use sidewire_data::{KeyColumns, Record, Result, Time};
use sidewire_model::Suspect;
use sidewire_service::delivery::{Batch, Codes, RAW_BYTES};

use crate::{model::Model, spool::Placement};

/// Some consecutive samples, and where they come from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stretch {
    pub(super) placement: Placement,
    pub(super) count: usize,
}

impl Stretch {
    /// The two together, if `next` follows on. In a file it does not where a bad row lies between.
    pub(super) fn joined(self, next: Self) -> Option<Self> {
        let placement = match (self.placement, next.placement) {
            (Placement::Live, Placement::Live) => Placement::Live,
            (Placement::Reread(first), Placement::Reread(second))
                if first + self.count as u64 == second =>
            {
                self.placement
            }
            (Placement::File(before), Placement::File(after))
                if before.id == after.id && before.samples + next.count as u64 == after.samples =>
            {
                next.placement
            }
            _ => return None,
        };
        Some(Self { placement, count: self.count + next.count })
    }
}

/// Consecutive samples of one model, not yet through f. There is at least one.
pub(super) struct Group {
    pub(super) model: Arc<Model>,
    pub(super) stretch: Stretch,
    rows: Vec<f32>,
    times: Vec<i64>,
    keys: Vec<String>,
    suspects: Vec<Option<Suspect>>,
    raws: Vec<String>,
}

/// The columns of X as a JSON object, for a sample that is drawn to bring them, and else nothing.
fn raw(record: &Record, model: &Model) -> Result<String> {
    static WARNED: Once = Once::new();
    if model.raw_share == 0.0 || !rand::random_bool(model.raw_share) {
        return Ok(String::new());
    }
    let x = &model.manifest.x;
    let cell = |column: &str| Ok((column.to_owned(), x.portable(record.optional_cell(column)?)?));
    let raw = serde_json::Value::Object(x.columns().map(cell).collect::<Result<_>>()?).to_string();
    if raw.len() > RAW_BYTES {
        WARNED.call_once(|| {
            tracing::warn!("{record}: as JSON its X is over 1 MiB, so it is not uploaded")
        });
        return Ok(String::new());
    }
    Ok(raw)
}

impl Group {
    pub(super) fn of(
        record: &Record,
        columns: &KeyColumns,
        model: Arc<Model>,
        placement: Placement,
    ) -> Result<Self> {
        let stretch = Stretch { placement, count: 1 };
        let mut group = Self {
            model,
            stretch,
            rows: Vec::new(),
            times: Vec::new(),
            keys: Vec::new(),
            suspects: Vec::new(),
            raws: Vec::new(),
        };
        group.add(record, columns, stretch)?;
        Ok(group)
    }

    /// Adds a sample, which makes the group `stretch`. On an error, it is left as it was.
    pub(super) fn add(
        &mut self,
        record: &Record,
        columns: &KeyColumns,
        stretch: Stretch,
    ) -> Result<()> {
        let key = columns.key(record)?;
        let time = columns.sample_time(record)?;
        // Training left out the rows in which a sensor has no reading at all.
        let is_empty = self.model.manifest.own_row(record)?.is_none();
        let suspect = self.model.manifest.x.encode_and_judge(record, &mut self.rows)?;
        self.suspects.push(suspect.or(is_empty.then_some(Suspect::Missing)));
        // X has just been read, and no sample is lost for its raw copy.
        self.raws.push(raw(record, &self.model).unwrap_or_default());
        self.keys.extend(key.map(|key| key.into_owned()).or_else(|| self.model.fixed_key.clone()));
        self.times.push(time.unwrap_or_else(Time::now).millis());
        self.stretch = stretch;
        Ok(())
    }

    /// Adds `next` at the end if it follows on with the same model, or else returns it.
    pub(super) fn append(&mut self, next: Self) -> Option<Self> {
        let both = self.stretch.joined(next.stretch);
        let Some(both) = both.filter(|_| Arc::ptr_eq(&self.model, &next.model)) else {
            return Some(next);
        };
        self.stretch = both;
        self.rows.extend(next.rows);
        self.times.extend(next.times);
        self.keys.extend(next.keys);
        self.suspects.extend(next.suspects);
        self.raws.extend(next.raws);
        None
    }

    /// Runs f.
    pub(super) fn encode(self) -> sidewire_model::Result<Batch> {
        let Self { model, rows, times, keys, mut suspects, mut raws, .. } = self;
        if suspects.iter().all(Option::is_none) {
            suspects.clear();
        }
        if raws.iter().all(String::is_empty) {
            raws.clear();
        }
        let codes =
            Codes { k: model.rung.k() as u32, bytes: model.encoder.codes(&rows, model.rung)? };
        Ok(Batch { keys, suspects, raws, ..Batch::new(model.origin, codes, times) })
    }
}
