//! S as of a sample's time, through a cache of side tables.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use lru::LruCache;
use sidewire_data::Record;
use sidewire_model::{BundleId, Decoder, SideTable};
use sidewire_proto::v1::Basis;

use crate::{
    Options, Result, lock,
    metrics::Metrics,
    registry::Served,
    store::{ALWAYS, Changes, Found, Store},
};

/// Another replica's write is seen within this time.
const FRESHNESS: Duration = Duration::from_millis(250);
/// What a cached key costs besides its text and tables.
const OVERHEAD: usize = 240;

/// The numbers of S that are read from the store at once.
const MANY_NUMBERS: usize = 1 << 18;

/// The times for which one side row holds, or for which the key has none.
#[derive(Clone)]
struct Span {
    from: i64,
    until: i64,
    table: Option<SideTable>,
}

impl Span {
    fn holds(&self, time: i64) -> bool {
        (self.from..self.until).contains(&time)
    }
}

/// A key's last used span, for each bundle.
type Entry = Vec<(BundleId, Span)>;

fn weight(key: &str, entry: &Entry) -> usize {
    key.len()
        + entry
            .iter()
            .map(|(_, span)| OVERHEAD + span.table.as_ref().map_or(0, SideTable::bytes))
            .sum::<usize>()
}

struct Cache {
    entries: LruCache<String, Entry>,
    bytes: usize,
    /// Rises with each write, so that a read which raced with one is not cached.
    generation: u64,
}

impl Cache {
    fn remove(&mut self, key: &str) -> Entry {
        self.entries.pop(key).inspect(|entry| self.bytes -= weight(key, entry)).unwrap_or_default()
    }
}

pub(crate) struct Sides {
    cache: Mutex<Cache>,
    /// When the store was last asked for other replicas' writes, and its version then.
    polled: Mutex<Option<(Instant, u64)>>,
    capacity: usize,
    max_age: i64,
    metrics: Arc<Metrics>,
}

impl Sides {
    pub(crate) fn new(options: &Options, metrics: Arc<Metrics>) -> Self {
        Self {
            cache: Mutex::new(Cache { entries: LruCache::unbounded(), bytes: 0, generation: 0 }),
            polled: Mutex::default(),
            capacity: options.limits.cache.as_u64() as usize,
            max_age: options
                .side_max_age
                .and_then(|age| age.as_millis().try_into().ok())
                .unwrap_or(i64::MAX),
            metrics,
        }
    }

    pub(crate) fn forget<'a>(&self, keys: impl IntoIterator<Item = &'a str>) {
        let mut cache = lock(&self.cache);
        cache.generation += 1;
        keys.into_iter().for_each(|key| drop(cache.remove(key)));
    }

    fn catch_up(&self, store: &mut dyn Store) -> Result<()> {
        let (mut polled, now) = (lock(&self.polled), Instant::now());
        if polled.is_some_and(|(at, _)| now - at < FRESHNESS) {
            return Ok(());
        }
        let Changes { version, keys } = store.changes(polled.map(|(_, version)| version))?;
        match keys {
            Some(keys) if keys.is_empty() => {}
            Some(keys) => self.forget(keys.iter().map(String::as_str)),
            None => {
                let mut cache = lock(&self.cache);
                *cache = Cache {
                    entries: LruCache::unbounded(),
                    bytes: 0,
                    generation: cache.generation + 1,
                };
            }
        }
        *polled = Some((now, version));
        Ok(())
    }

    /// The table for each key and time, and what an answer will rest on.
    pub(crate) fn find(
        &self,
        store: &mut dyn Store,
        served: &Served,
        decoder: &Decoder,
        wanted: &[(&str, i64)],
    ) -> Result<Vec<(Option<SideTable>, Basis)>> {
        self.catch_up(store)?;
        let (mut spans, generation) = self.cached(served.bundle.id(), wanted);
        let missed = spans.iter().filter(|span| span.is_none()).count();
        self.metrics.cache_hits.inc_by((wanted.len() - missed) as u64);
        self.metrics.cache_misses.inc_by(missed as u64);
        // One row usually serves all of a key's samples, so first ask only for each key's first.
        for each_key_once in [true, false] {
            let mut seen = HashSet::new();
            let open = (0..wanted.len())
                .filter(|&at| spans[at].is_none() && (!each_key_once || seen.insert(wanted[at].0)));
            let (places, asked): (Vec<usize>, Vec<(&str, i64)>) =
                open.map(|at| (at, wanted[at])).unzip();
            if asked.is_empty() {
                break;
            }
            let read = self.read(store, served, decoder, &asked)?;
            let by_key: HashMap<&str, &Span> =
                asked.iter().map(|(key, _)| *key).zip(&read).collect();
            places.iter().zip(&read).for_each(|(&at, span)| spans[at] = Some(span.clone()));
            for (span, (key, time)) in
                spans.iter_mut().zip(wanted).filter(|(span, _)| span.is_none())
            {
                *span = by_key.get(key).filter(|span| span.holds(*time)).map(|&span| span.clone());
            }
            self.remember(served.bundle.id(), by_key, generation);
        }
        Ok(spans.into_iter().zip(wanted).map(|(span, &(_, time))| self.judge(span, time)).collect())
    }

    /// As [`Self::find`] for one sample, if that needs nothing from the store.
    pub(crate) fn find_cached(
        &self,
        bundle: BundleId,
        key: &str,
        time: i64,
    ) -> Option<(Option<SideTable>, Basis)> {
        self.polled.try_lock().ok()?.filter(|(at, _)| at.elapsed() < FRESHNESS)?;
        let span = self.cached(bundle, &[(key, time)]).0.pop()??;
        self.metrics.cache_hits.inc();
        Some(self.judge(Some(span), time))
    }

    fn judge(&self, span: Option<Span>, time: i64) -> (Option<SideTable>, Basis) {
        match span {
            Some(Span { from, table: Some(_), .. })
                if from != ALWAYS && time - from > self.max_age =>
            {
                (None, Basis::SideStale)
            }
            Some(Span { table: Some(table), .. }) => (Some(table), Basis::Both),
            _ => (None, Basis::SideMissing),
        }
    }

    fn cached(&self, bundle: BundleId, wanted: &[(&str, i64)]) -> (Vec<Option<Span>>, u64) {
        let (mut cache, mut spans) = (lock(&self.cache), Vec::with_capacity(wanted.len()));
        for same_key in wanted.chunk_by(|a, b| a.0 == b.0) {
            let span = cache
                .entries
                .get(same_key[0].0)
                .and_then(|entry| entry.iter().find(|(id, _)| *id == bundle));
            spans.extend(same_key.iter().map(|&(_, time)| {
                span.filter(|(_, span)| span.holds(time)).map(|(_, span)| span.clone())
            }));
        }
        (spans, cache.generation)
    }

    fn read(
        &self,
        store: &mut dyn Store,
        served: &Served,
        decoder: &Decoder,
        asked: &[(&str, i64)],
    ) -> Result<Vec<Span>> {
        let (mut rows, mut spans) = (Vec::new(), Vec::with_capacity(asked.len()));
        let mut record = Record::from_json(b"{}", "a side row")?;
        // A few at a time: a side row can be as large as a message.
        for asked in asked.chunks((MANY_NUMBERS / served.manifest().side.width()).clamp(1, 256)) {
            rows.clear();
            let found = store.as_of(asked)?;
            let mut encode = |json: &String| {
                let encoded = record
                    .read_json(json.as_bytes())
                    .and_then(|()| served.manifest().side.encode(&record, &mut rows));
                let warn = |error: &_| {
                    if self.metrics.unusable_side_rows.inc().count_ones() <= 1 {
                        tracing::warn!(
                            "the bundle {} answers without S: {error}",
                            served.bundle.id()
                        );
                    }
                };
                encoded.inspect_err(warn).is_ok()
            };
            let usable: Vec<bool> =
                found.iter().map(|found| found.json.as_ref().is_some_and(&mut encode)).collect();
            let mut tables = decoder.side_tables(&rows)?.into_iter();
            let span = |(found, usable): (&Found, bool)| Span {
                from: found.from,
                until: found.until,
                table: usable.then(|| tables.next()).flatten(),
            };
            spans.extend(found.iter().zip(usable).map(span));
        }
        Ok(spans)
    }

    fn remember(&self, bundle: BundleId, spans: HashMap<&str, &Span>, generation: u64) {
        let mut cache = lock(&self.cache);
        if cache.generation != generation {
            return;
        }
        for (key, span) in spans {
            let mut entry = cache.remove(key);
            entry.retain(|(id, _)| *id != bundle);
            entry.reserve_exact(1);
            entry.push((bundle, span.clone()));
            cache.bytes += weight(key, &entry);
            cache.entries.put(key.to_owned(), entry);
        }
        while cache.bytes > self.capacity
            && let Some((key, entry)) = cache.entries.pop_lru()
        {
            cache.bytes -= weight(&key, &entry);
            self.metrics.cache_evictions.inc();
        }
        self.metrics.cache_bytes.set(cache.bytes as i64);
    }
}
