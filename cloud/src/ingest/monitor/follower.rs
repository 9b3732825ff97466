//! Reads results once, in the store's order, into segments and watches.

use std::ops::Range;

use prost::Message;
use sidewire_data::Time;

use super::{
    segments::{FIRST, Segment, first_number, note_name, oldest_position},
    totals::Totals,
    watches::Watches,
};
use crate::{
    bundles::Catalog,
    error::Result,
    store::{Shelf, Store, Swap, place_before},
};

/// A segment ends at so many results, and so many for each of its devices: its note is then small
/// beside the results.
const RESULTS_A_SEGMENT: u64 = 1 << 16;
const RESULTS_A_DEVICE: u64 = 16;
/// The note with the watches, as they were at the end of the last segment.
const WATCHES: &str = "monitor watches";

pub(super) struct Follower {
    /// Of the open segment, whose note has not been written.
    number: u64,
    open: Segment,
    /// They have seen the results up to the end of `open`.
    pub(super) watches: Watches,
    /// Until it has, what it reads may have been stored long ago.
    has_caught_up: bool,
}

/// A follower's place at one time, from which a report is made while it goes on.
pub(super) struct View {
    number: u64,
    open: Segment,
}

/// What ends a segment.
pub(super) struct Closing {
    pub(super) segment: Swap,
    /// It is made only if the segment's was.
    pub(super) watches: Swap,
}

impl Follower {
    /// From the end of the last stored segment, which is not before that numbered `number`.
    fn resume(store: &mut dyn Store, mut number: u64) -> Result<Self> {
        let mut cursor = String::new();
        while let Some(segment) = Segment::read(store, number)? {
            cursor = segment.through;
            number += 1;
        }
        Ok(Self {
            number,
            open: Segment::after(cursor),
            watches: Watches::from_bytes(&store.note(WATCHES)?),
            has_caught_up: false,
        })
    }

    /// `known`, unless another replica has ended its segment meanwhile.
    pub(super) fn current(known: Option<Self>, store: &mut dyn Store) -> Result<Self> {
        let first = first_number(store)?;
        match known.filter(|known| known.number >= first) {
            Some(known) if store.note(&note_name(known.number))?.is_empty() => Ok(known),
            Some(known) => Self::resume(store, known.number),
            None => Self::resume(store, first),
        }
    }

    /// Returns whether it has reached the newest result.
    pub(super) fn read_on(&mut self, store: &mut dyn Store, catalog: &Catalog) -> Result<bool> {
        let now = Time::now().millis();
        let is_at_the_end = self.open.extend(store, catalog, |result, served, label| {
            let seen_at = if self.has_caught_up { now } else { now.min(result.time) };
            self.watches.add(result, served, label, seen_at);
        })?;
        self.has_caught_up |= is_at_the_end;
        Ok(is_at_the_end)
    }

    /// `None` until the open segment is full.
    pub(super) fn closing(&mut self, store: &mut dyn Store) -> Result<Option<Closing>> {
        if self.open.results < RESULTS_A_SEGMENT.max(RESULTS_A_DEVICE * self.open.devices() as u64)
        {
            return Ok(None);
        }
        self.watches.forget_the_silent(Time::now().millis());
        Ok(Some(Closing {
            segment: Swap {
                name: note_name(self.number),
                old: Vec::new(),
                new: self.open.encode_to_vec(),
            },
            watches: Swap {
                name: WATCHES.into(),
                old: store.note(WATCHES)?,
                new: self.watches.to_bytes(),
            },
        }))
    }

    /// The open segment's note has been written.
    pub(super) fn start_the_next(&mut self) {
        self.number += 1;
        self.open = Segment::after(std::mem::take(&mut self.open.through));
    }

    pub(super) fn view(&self) -> View {
        View { number: self.number, open: self.open.clone() }
    }
}

impl View {
    /// The sums of the results and labels within `times`.
    pub(super) fn totals(
        &self,
        times: &Range<i64>,
        store: &mut dyn Store,
        catalog: &Catalog,
    ) -> Result<Totals> {
        let mut totals = Totals::default();
        let oldest = oldest_position(store)?;
        for number in first_number(store)?..self.number {
            if let Some(segment) = Segment::read(store, number)? {
                segment.add_to(&mut totals, times, oldest, store, catalog)?;
            }
        }
        self.open.add_to(&mut totals, times, oldest, store, catalog)?;

        let mut after = place_before(times.start);
        loop {
            let samples = store.kept(Shelf::Labels, &after, &place_before(times.end))?;
            for sample in &samples {
                if let Some((bundle, score)) = sample.score {
                    totals.add_label(sample, bundle, score);
                }
            }
            match samples.get(Shelf::Labels.step() - 1) {
                Some(last) => after = last.place(),
                None => return Ok(totals),
            }
        }
    }
}

/// What lets the first segment go, if its results have all expired. With `at_any_age`, it goes anyway.
pub(super) fn expiry(store: &mut dyn Store, at_any_age: bool) -> Result<Option<[Swap; 2]>> {
    let first = first_number(store)?;
    let Some(segment) = Segment::read(store, first)? else { return Ok(None) };
    if !at_any_age && !segment.has_expired(oldest_position(store)?)? {
        return Ok(None);
    }
    let name = note_name(first);
    let old = if first == 0 { Vec::new() } else { first.to_string().into() };
    Ok(Some([
        Swap { name: FIRST.into(), old, new: (first + 1).to_string().into() },
        Swap { old: store.note(&name)?, name, new: Vec::new() },
    ]))
}
