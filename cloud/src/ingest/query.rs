//! Samples that have been checked, and wait for a model thread.

use std::{mem::discriminant, sync::Arc};

use sidewire_model::Rung;
use sidewire_service::delivery::Batch;

use crate::{
    bundles::Served,
    error::{Result, check_time},
    sides::check_key,
};

/// Where the S of a query's samples comes from.
pub(super) enum Side {
    /// The store, by the samples' keys or else this one.
    Keys(Arc<str>),
    /// These encoded rows.
    Rows(Vec<f32>),
    Nowhere,
}

/// Samples that the bundle can decode at `rung`.
pub(super) struct Query {
    /// Where the bundle has several sensors, it is the view of the one that made the codes.
    pub(super) served: Arc<Served>,
    pub(super) batch: Batch,
    pub(super) rung: Rung,
    pub(super) side: Side,
}

/// Fails unless each time and key is within its limit.
pub(super) fn check_samples(batch: &Batch) -> Result<()> {
    batch.times.iter().copied().try_for_each(check_time)?;
    batch.keys.iter().filter(|key| !key.is_empty()).try_for_each(|key| check_key(key))
}

/// The rung of the batch's codes, or why the bundle cannot decode them.
pub(super) fn rung_of(batch: &Batch, served: &Served) -> Result<Rung> {
    let quantiser = served.manifest().quantiser;
    let rung = quantiser.rung(batch.codes.k as usize)?;
    (0..batch.count()).try_for_each(|index| quantiser.code(batch.code(index), rung).map(drop))?;
    Ok(rung)
}

impl Query {
    /// About the most memory that answering takes.
    pub(super) fn bytes(&self) -> usize {
        let numbers = self.served.manifest().side_table_width + 2 * self.served.labels.len();
        let codes = 128 * self.served.sensor_names.len();
        self.batch.count() * (64 + 4 * numbers + codes) + self.batch.key_bytes()
    }

    /// Whether the two can run as one batch.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.served.origin == other.served.origin
            && discriminant(&self.side) == discriminant(&other.side)
    }
}
