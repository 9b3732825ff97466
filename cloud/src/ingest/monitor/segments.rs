//! The totals of consecutive results, which the store keeps as numbered notes.
//!
//! A segment starts where the one before it ends. The first replica to write its note decides where it ends.

use std::ops::Range;

use prost::Message;
use sidewire_model::Basis;

use super::totals::Totals;
use crate::{
    bundles::{Catalog, Served},
    error::{Error, Result},
    store::{Glance, PageQuery, Position, Store},
};

/// The note with the number of the first segment that has not expired. Empty means 0.
pub(super) const FIRST: &str = "monitor first";

pub(super) fn note_name(number: u64) -> String {
    format!("monitor segment {number}")
}

pub(super) fn first_number(store: &mut dyn Store) -> Result<u64> {
    Ok(String::from_utf8_lossy(&store.note(FIRST)?).parse().unwrap_or(0))
}

/// Of the oldest result that has not expired.
pub(super) fn oldest_position(store: &mut dyn Store) -> Result<Option<Position>> {
    let page = store.page(&PageQuery { limit: 1, ..PageQuery::default() })?;
    (!(page.results.is_empty() && page.end)).then(|| Position::of(&page.cursor)).transpose()
}

#[derive(Clone, Message)]
pub(super) struct Segment {
    /// The cursors before and after its results.
    #[prost(string, tag = "1")]
    pub(super) from: String,
    #[prost(string, tag = "2")]
    pub(super) through: String,
    /// With the rejected ones, which are in no total.
    #[prost(uint64, tag = "3")]
    pub(super) results: u64,
    /// This and the times mean nothing until it has a result.
    #[prost(message, required, tag = "4")]
    first: Position,
    #[prost(sint64, tag = "5")]
    earliest: i64,
    #[prost(sint64, tag = "6")]
    latest: i64,
    #[prost(message, required, tag = "7")]
    totals: Totals,
}

/// Adds an answered result to `totals`. If its bundle is served, it returns that, and the position of the
/// class or the nearest knot.
fn count<'a>(
    result: &Glance<'_>,
    catalog: &'a Catalog,
    totals: &mut Totals,
) -> Option<(&'a Served, usize)> {
    if result.answer.basis == Basis::Rejected {
        return None;
    }
    let served =
        catalog.get(result.bundle).map(|served| (&**served, served.label_of(result.answer)));
    let label = served.and_then(|(served, label)| served.labels.get(label));
    totals.add_result(result, label.map_or(result.label, String::as_str));
    served
}

impl Segment {
    pub(super) fn after(cursor: String) -> Self {
        Self { from: cursor.clone(), through: cursor, ..Self::default() }
    }

    /// `None` if no replica has written it yet, or it has expired.
    pub(super) fn read(store: &mut dyn Store, number: u64) -> Result<Option<Self>> {
        let bytes = store.note(&note_name(number))?;
        (!bytes.is_empty()).then(|| Self::decode(&bytes[..]).map_err(Error::store)).transpose()
    }

    pub(super) fn devices(&self) -> usize {
        self.totals.devices.len()
    }

    /// Takes in the next results, and shows `watch` each whose bundle is served. Returns whether they were the last.
    pub(super) fn extend(
        &mut self,
        store: &mut dyn Store,
        catalog: &Catalog,
        mut watch: impl FnMut(&Glance<'_>, &Served, usize),
    ) -> Result<bool> {
        let skimmed = store.skim(&self.through.clone(), &mut |result| {
            if self.results == 0 {
                (self.first, self.earliest, self.latest) =
                    (result.position, result.time, result.time);
            }
            self.results += 1;
            self.earliest = self.earliest.min(result.time);
            self.latest = self.latest.max(result.time);
            if let Some((served, label)) = count(&result, catalog, &mut self.totals) {
                watch(&result, served, label);
            }
        })?;
        self.through = skimmed.cursor;
        Ok(skimmed.end)
    }

    /// `oldest` is as [`oldest_position`] gives it.
    pub(super) fn has_expired(&self, oldest: Option<Position>) -> Result<bool> {
        let end = Position::of(&self.through)?;
        Ok(oldest.is_none_or(|oldest| end < oldest))
    }

    /// Adds those of its results that are within `times` and have not expired. Unless that is all or
    /// none of them, they are read again.
    pub(super) fn add_to(
        &self,
        totals: &mut Totals,
        times: &Range<i64>,
        oldest: Option<Position>,
        store: &mut dyn Store,
        catalog: &Catalog,
    ) -> Result<()> {
        let is_outside = self.latest < times.start || self.earliest >= times.end;
        if self.results == 0 || is_outside || self.has_expired(oldest)? {
            return Ok(());
        }
        if times.contains(&self.earliest)
            && times.contains(&self.latest)
            && Some(self.first) >= oldest
        {
            totals.join(&self.totals);
            return Ok(());
        }

        let end = Position::of(&self.through)?;
        let mut cursor = self.from.clone();
        loop {
            let skimmed = store.skim(&cursor, &mut |result| {
                if result.position <= end && times.contains(&result.time) {
                    count(&result, catalog, totals);
                }
            })?;
            if skimmed.end || Position::of(&skimmed.cursor)? >= end {
                return Ok(());
            }
            cursor = skimmed.cursor;
        }
    }
}
