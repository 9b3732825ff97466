//! S as of a sample's time, through a cache.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use sidewire_model::{Basis, BundleId, Manifest, SideTable};
use sidewire_service::lock;
use tokio::time::Instant;

use crate::{
    bundles::{CloudHalf, Served},
    error::Result,
    metrics::Metrics,
    store::{ALWAYS, Changes, Store},
};

mod cache;
mod codes;
mod intervals;

use cache::Cache;
pub(crate) use codes::{FoundCode, SensorCode, check_key, code_row, find_codes};
use intervals::{Interval, IntervalReader, Read};

/// Another replica's write is seen within this time.
pub(crate) const FRESHNESS: Duration = Duration::from_millis(250);
/// One in so many tables that are made from a cached row is cached too. So a busy key soon has its table,
/// and keys that come once each push out few.
const PROMOTED_ONE_IN: u32 = 16;

/// `--side-max-age`, as it applies to a row of some age in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    max_age: Option<i64>,
}

impl Freshness {
    fn is_stale(self, age: i64) -> bool {
        self.max_age.is_some_and(|max_age| age > max_age)
    }

    /// Whether a newer row may be on its way, for a row of this `age` that holds `until` the next. With
    /// `--side-max-age`, any row that is not stale will do. Without it, only a later row shows that the
    /// feed has caught up.
    fn may_be_behind(self, age: i64, until: i64) -> bool {
        self.max_age.is_none() && age > 0 && until == i64::MAX
    }
}

/// What a sample is joined with.
#[derive(Clone)]
pub(crate) struct Joined {
    pub(crate) table: Option<SideTable>,
    pub(crate) basis: Basis,
    /// The time of the row behind `table`, if it has one.
    pub(crate) side_time: Option<i64>,
    /// Whether a better row may still be on its way.
    pub(crate) worth_waiting: bool,
}

impl Joined {
    /// S that came with the sample, or the lack of it.
    pub(crate) fn given(table: Option<SideTable>) -> Self {
        let basis = if table.is_some() { Basis::Both } else { Basis::SideMissing };
        Self { table, basis, side_time: None, worth_waiting: false }
    }
}

/// When the store was last asked for other replicas' writes, and its version then.
#[derive(Clone, Copy)]
struct Poll {
    at: Instant,
    version: u64,
}

pub(crate) struct Sides {
    cache: Mutex<Cache>,
    last_poll: Mutex<Option<Poll>>,
    pub(crate) freshness: Freshness,
    metrics: Arc<Metrics>,
}

impl Sides {
    pub(crate) fn new(cache_bytes: u64, max_age: Option<Duration>, metrics: Arc<Metrics>) -> Self {
        Self {
            cache: Mutex::new(Cache::new(cache_bytes, &metrics.cache_evictions)),
            last_poll: Mutex::default(),
            freshness: Freshness {
                max_age: max_age.map(|age| age.as_millis().try_into().unwrap_or(i64::MAX)),
            },
            metrics,
        }
    }

    pub(crate) fn forget<'a>(&self, keys: impl IntoIterator<Item = &'a str>) {
        lock(&self.cache).forget(keys);
    }

    fn catch_up(&self, store: &mut dyn Store) -> Result<()> {
        let mut last_poll = lock(&self.last_poll);
        let now = Instant::now();
        if last_poll.is_some_and(|poll| now - poll.at < FRESHNESS) {
            return Ok(());
        }
        let Changes { version, keys } = store.changes(last_poll.map(|poll| poll.version))?;
        match keys {
            Some(keys) if keys.is_empty() => {}
            Some(keys) => self.forget(keys.iter().map(String::as_str)),
            None => lock(&self.cache).forget_all(),
        }
        *last_poll = Some(Poll { at: now, version });
        Ok(())
    }

    /// Joins each key and time with its side row.
    pub(crate) fn find(
        &self,
        store: &mut dyn Store,
        served: &Served,
        half: &dyn CloudHalf,
        wanted: &[(&str, i64)],
    ) -> Result<Vec<Joined>> {
        self.catch_up(store)?;
        let (mut intervals, generation) = self.cached(served.id(), wanted);
        self.make_from_cached_rows(served.id(), half, wanted, &mut intervals)?;
        let missed = intervals.iter().filter(|interval| interval.is_none()).count();
        self.metrics.cache_hits.inc_by((wanted.len() - missed) as u64);
        self.metrics.cache_misses.inc_by(missed as u64);

        // One row usually serves all of a key's samples, so first ask only for each key's first.
        for each_key_once in [true, false] {
            let mut seen = HashSet::new();
            let open: Vec<usize> = (0..wanted.len())
                .filter(|&at| intervals[at].is_none())
                .filter(|&at| !each_key_once || seen.insert(wanted[at].0))
                .collect();
            if open.is_empty() {
                break;
            }
            let asked: Vec<(&str, i64)> = open.iter().map(|&at| wanted[at]).collect();
            let read =
                IntervalReader { store, served, half, metrics: &self.metrics }.read(&asked)?;
            for (&at, Read { interval, .. }) in open.iter().zip(&read) {
                intervals[at] = Some(interval.clone());
            }

            let by_key: HashMap<&str, &Read> =
                asked.iter().map(|(key, _)| *key).zip(&read).collect();
            for (interval, (key, time)) in intervals.iter_mut().zip(wanted) {
                if interval.is_none() {
                    *interval = by_key
                        .get(key)
                        .map(|read| &read.interval)
                        .filter(|read| read.holds(*time))
                        .cloned();
                }
            }
            self.remember(served.id(), by_key, generation);
        }
        let times = wanted.iter().map(|&(_, time)| time);
        let found = intervals.into_iter().flatten().zip(times);
        Ok(found.map(|(interval, time)| self.join(served.manifest(), interval, time)).collect())
    }

    /// As [`Self::find`] for one sample, if that needs nothing from the store.
    pub(crate) fn find_cached(&self, bundle: &Manifest, key: &str, time: i64) -> Option<Joined> {
        self.last_poll.try_lock().ok()?.filter(|poll| poll.at.elapsed() < FRESHNESS)?;
        let (mut intervals, _) = self.cached(bundle.id, &[(key, time)]);
        let interval = intervals.pop()??;
        self.metrics.cache_hits.inc();
        Some(self.join(bundle, interval, time))
    }

    fn join(
        &self,
        bundle: &Manifest,
        Interval { from, until, table }: Interval,
        time: i64,
    ) -> Joined {
        let without = |basis| Joined { table: None, basis, side_time: None, worth_waiting: true };
        let table = match table {
            Ok(table) => table,
            Err(shortfall) => return without(shortfall.into()),
        };
        let side_time = (from != ALWAYS).then_some(from);
        let age = side_time.map_or(0, |side_time| time - side_time);
        let of_window = bundle.details.side_window.as_ref().map(|window| window.max_age_ms());
        if (Freshness { max_age: self.freshness.max_age.or(of_window) }).is_stale(age) {
            return without(Basis::SideStale);
        }
        let worth_waiting = self.freshness.may_be_behind(age, until);
        Joined { table: Some(table), basis: Basis::Both, side_time, worth_waiting }
    }

    /// The cached interval that holds each time, and the cache's generation.
    fn cached(&self, bundle: BundleId, wanted: &[(&str, i64)]) -> (Vec<Option<Interval>>, u64) {
        let cache = lock(&self.cache);
        let mut intervals = Vec::with_capacity(wanted.len());
        for same_key in wanted.chunk_by(|a, b| a.0 == b.0) {
            let cached = cache.interval(bundle, same_key[0].0);
            for &(_, time) in same_key {
                intervals.push(cached.filter(|interval| interval.holds(time)).cloned());
            }
        }
        (intervals, cache.generation)
    }

    /// Fills in those of `intervals` that are missing and have a cached row.
    fn make_from_cached_rows(
        &self,
        bundle: BundleId,
        half: &dyn CloudHalf,
        wanted: &[(&str, i64)],
        intervals: &mut [Option<Interval>],
    ) -> Result<()> {
        /// Consecutive samples of one key and side row.
        struct SameRow {
            samples: Range<usize>,
            from: i64,
            until: i64,
        }
        let mut stretches: Vec<SameRow> = Vec::new();
        let mut numbers = Vec::new();
        let cache = lock(&self.cache);
        for (at, &(key, time)) in
            wanted.iter().enumerate().filter(|(at, _)| intervals[*at].is_none())
        {
            let goes_on = |last: &&mut SameRow| {
                last.samples.end == at
                    && wanted[at - 1].0 == key
                    && (last.from..last.until).contains(&time)
            };
            if let Some(last) = stretches.last_mut().filter(goes_on) {
                last.samples.end += 1;
            } else if let Some(row) = cache.row(bundle, key, time) {
                numbers.extend_from_slice(&row.numbers);
                stretches.push(SameRow { samples: at..at + 1, from: row.from, until: row.until });
            }
        }
        let generation = cache.generation;
        drop(cache);
        if stretches.is_empty() {
            return Ok(());
        }

        let tables = half.side_tables(&numbers)?;
        let mut cache = lock(&self.cache);
        for (SameRow { samples, from, until }, table) in stretches.into_iter().zip(tables) {
            let interval = Interval { from, until, table: Ok(table) };
            if cache.generation == generation && rand::random_ratio(1, PROMOTED_ONE_IN) {
                cache.keep_table(bundle, wanted[samples.start].0, &interval);
            }
            intervals[samples].fill(Some(interval));
        }
        Ok(())
    }

    fn remember(&self, bundle: BundleId, read: HashMap<&str, &Read>, generation: u64) {
        let mut cache = lock(&self.cache);
        if cache.generation != generation {
            return;
        }
        for (key, Read { interval, row }) in read {
            cache.keep_table(bundle, key, interval);
            row.iter().for_each(|row| cache.keep_row(bundle, key, interval, row));
        }
        cache.share_memory();
        self.metrics.cache_bytes.set(cache.bytes() as i64);
    }
}
