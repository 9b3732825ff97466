//! S as of a sample's time, through a cache of side tables.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter, unsync};
use sidewire_model::{Basis, BundleId, Manifest, SideTable};
use sidewire_service::lock;
use tokio::time::Instant;

use crate::{
    bundles::{CloudHalf, Served},
    error::Result,
    metrics::Metrics,
    store::{ALWAYS, Changes, Store},
};

mod intervals;

use intervals::{Interval, IntervalReader};

/// Another replica's write is seen within this time.
pub(crate) const FRESHNESS: Duration = Duration::from_millis(250);
/// What a cached key costs besides its text and tables.
const OVERHEAD: usize = 240;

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

/// A key's last used interval, for each bundle.
type Entry = Vec<(BundleId, Interval)>;

struct ByBytes;

impl Weighter<String, Entry> for ByBytes {
    fn weight(&self, key: &String, entry: &Entry) -> u64 {
        let tables = entry.iter().filter_map(|(_, interval)| interval.table.as_ref().ok());
        (key.len() + entry.len() * OVERHEAD + tables.map(SideTable::bytes).sum::<usize>()) as u64
    }
}

struct CountEvictions(Counter);

impl Lifecycle<String, Entry> for CountEvictions {
    type RequestState = ();

    fn on_evict(&self, (): &mut (), _: String, _: Entry) {
        self.0.inc();
    }
}

struct Cache {
    entries: unsync::Cache<String, Entry, ByBytes, DefaultHashBuilder, CountEvictions>,
    /// Rises with each write, so that a read which raced with one is not cached.
    generation: u64,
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
    /// In milliseconds.
    max_age: Option<i64>,
    metrics: Arc<Metrics>,
}

impl Sides {
    pub(crate) fn new(cache_bytes: u64, max_age: Option<Duration>, metrics: Arc<Metrics>) -> Self {
        let evictions = CountEvictions(metrics.cache_evictions.clone());
        let entries =
            unsync::Cache::with(cache_bytes, ByBytes, DefaultHashBuilder::default(), evictions);
        Self {
            cache: Mutex::new(Cache { entries, generation: 0 }),
            last_poll: Mutex::default(),
            max_age: max_age.map(|age| age.as_millis().try_into().unwrap_or(i64::MAX)),
            metrics,
        }
    }

    pub(crate) fn forget<'a>(&self, keys: impl IntoIterator<Item = &'a str>) {
        let mut cache = lock(&self.cache);
        cache.generation += 1;
        for key in keys {
            cache.entries.remove(key);
        }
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
            None => {
                let mut cache = lock(&self.cache);
                cache.generation += 1;
                cache.entries.clear();
            }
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
            for (&at, interval) in open.iter().zip(&read) {
                intervals[at] = Some(interval.clone());
            }

            let by_key: HashMap<&str, &Interval> =
                asked.iter().map(|(key, _)| *key).zip(&read).collect();
            for (interval, (key, time)) in intervals.iter_mut().zip(wanted) {
                if interval.is_none() {
                    *interval = by_key.get(key).copied().filter(|read| read.holds(*time)).cloned();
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
        if self.max_age.or(of_window).is_some_and(|max_age| age > max_age) {
            return without(Basis::SideStale);
        }
        // With no age that is good enough, only a later row shows that the feed has caught up.
        let worth_waiting = self.max_age.is_none() && age > 0 && until == i64::MAX;
        Joined { table: Some(table), basis: Basis::Both, side_time, worth_waiting }
    }

    /// The cached interval that holds each time, and the cache's generation.
    fn cached(&self, bundle: BundleId, wanted: &[(&str, i64)]) -> (Vec<Option<Interval>>, u64) {
        let cache = lock(&self.cache);
        let mut intervals = Vec::with_capacity(wanted.len());
        for same_key in wanted.chunk_by(|a, b| a.0 == b.0) {
            let entry = cache.entries.get(same_key[0].0).map_or(&[][..], Vec::as_slice);
            let cached = entry.iter().find(|(id, _)| *id == bundle).map(|(_, interval)| interval);
            for &(_, time) in same_key {
                intervals.push(cached.filter(|interval| interval.holds(time)).cloned());
            }
        }
        (intervals, cache.generation)
    }

    fn remember(&self, bundle: BundleId, intervals: HashMap<&str, &Interval>, generation: u64) {
        let mut cache = lock(&self.cache);
        if cache.generation != generation {
            return;
        }
        for (key, interval) in intervals {
            let known = cache.entries.remove(key);
            let (key, mut entry) = known.unwrap_or_else(|| (key.to_owned(), Entry::new()));
            entry.retain(|(id, _)| *id != bundle);
            entry.reserve_exact(1);
            entry.push((bundle, interval.clone()));
            cache.entries.insert(key, entry);
        }
        self.metrics.cache_bytes.set(cache.entries.weight() as i64);
    }
}
