//! Samples on their way to f.

use std::sync::Arc;

use sidewire_data::{KeyColumns, Record, Result, Time};
use sidewire_model::Suspect;
use sidewire_service::delivery::{Batch, Codes};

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
        self.suspects.push(self.model.manifest.x.encode_and_judge(record, &mut self.rows)?);
        self.keys.extend(key.map(|key| key.into_owned()));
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
        None
    }

    /// Runs f.
    pub(super) fn encode(self) -> sidewire_model::Result<Batch> {
        let Self { model, rows, times, keys, mut suspects, .. } = self;
        if suspects.iter().all(Option::is_none) {
            suspects.clear();
        }
        let codes =
            Codes { k: model.rung.k() as u32, bytes: model.encoder.codes(&rows, model.rung)? };
        Ok(Batch { keys, suspects, ..Batch::new(model.origin, codes, times) })
    }
}
