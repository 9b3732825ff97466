//! `--cache`: each key's last used side row.
//!
//! A table answers at once. The row that it was made from is often a tenth of its size, and spares a read
//! of the store, but not a run of the side graph. So rows are kept for as many keys as fit, and the tables
//! of the most used keys get the memory that is left.

use prometheus_client::metrics::counter::Counter;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter, unsync};
use sidewire_model::{BundleId, SideTable};

use super::intervals::Interval;

/// What a key costs in each cache besides its text and its numbers.
const TABLE_OVERHEAD: usize = 240;
const ROW_OVERHEAD: usize = 120;
/// Rows leave one part in so many of the memory to tables.
const LEFT_TO_TABLES: u64 = 8;

/// A key's last used interval, for each bundle.
type Tables = Vec<(BundleId, Interval)>;

/// An interval's encoded side row, for the bundle that last used the key.
pub(super) struct CachedRow {
    bundle: BundleId,
    pub(super) from: i64,
    pub(super) until: i64,
    pub(super) numbers: Box<[f32]>,
}

struct ByBytes;

impl Weighter<Box<str>, Tables> for ByBytes {
    fn weight(&self, key: &Box<str>, entry: &Tables) -> u64 {
        let tables = entry.iter().filter_map(|(_, interval)| interval.table.as_ref().ok());
        (key.len() + entry.len() * TABLE_OVERHEAD + tables.map(SideTable::bytes).sum::<usize>())
            as u64
    }
}

impl Weighter<Box<str>, CachedRow> for ByBytes {
    fn weight(&self, key: &Box<str>, row: &CachedRow) -> u64 {
        (key.len() + ROW_OVERHEAD + size_of_val(&*row.numbers)) as u64
    }
}

struct CountEvictions(Counter);

impl<T> Lifecycle<Box<str>, T> for CountEvictions {
    type RequestState = ();

    fn on_evict(&self, (): &mut (), _: Box<str>, _: T) {
        self.0.inc();
    }
}

type ByKey<T> = unsync::Cache<Box<str>, T, ByBytes, DefaultHashBuilder, CountEvictions>;

/// The tables and the rows together weigh at most `most_bytes`.
pub(super) struct Cache {
    tables: ByKey<Tables>,
    rows: ByKey<CachedRow>,
    most_bytes: u64,
    /// Rises with each write, so that a read which raced with one is not cached.
    pub(super) generation: u64,
}

impl Cache {
    pub(super) fn new(most_bytes: u64, evictions: &Counter) -> Self {
        let count = || CountEvictions(evictions.clone());
        let for_rows = most_bytes - most_bytes / LEFT_TO_TABLES;
        Self {
            tables: unsync::Cache::with(
                most_bytes,
                ByBytes,
                DefaultHashBuilder::default(),
                count(),
            ),
            rows: unsync::Cache::with(for_rows, ByBytes, DefaultHashBuilder::default(), count()),
            most_bytes,
            generation: 0,
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.tables.weight() + self.rows.weight()
    }

    pub(super) fn forget<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) {
        self.generation += 1;
        for key in keys {
            self.tables.remove(key);
            self.rows.remove(key);
        }
    }

    pub(super) fn forget_all(&mut self) {
        self.generation += 1;
        self.tables.clear();
        self.rows.clear();
    }

    pub(super) fn interval(&self, bundle: BundleId, key: &str) -> Option<&Interval> {
        self.tables.get(key)?.iter().find(|(id, _)| *id == bundle).map(|(_, interval)| interval)
    }

    pub(super) fn row(&self, bundle: BundleId, key: &str, time: i64) -> Option<&CachedRow> {
        self.rows
            .get(key)
            .filter(|row| row.bundle == bundle && (row.from..row.until).contains(&time))
    }

    pub(super) fn keep_table(&mut self, bundle: BundleId, key: &str, interval: &Interval) {
        let known = self.tables.remove(key);
        let (key, mut entry) = known.unwrap_or_else(|| (key.into(), Tables::new()));
        entry.retain(|(id, _)| *id != bundle);
        entry.reserve_exact(1);
        entry.push((bundle, interval.clone()));
        self.tables.insert(key, entry);
    }

    /// `numbers` made the table of `interval`.
    pub(super) fn keep_row(
        &mut self,
        bundle: BundleId,
        key: &str,
        interval: &Interval,
        numbers: &[f32],
    ) {
        let Interval { from, until, .. } = *interval;
        self.rows.insert(key.into(), CachedRow { bundle, from, until, numbers: numbers.into() });
    }

    /// Gives the tables the memory that the rows leave.
    pub(super) fn share_memory(&mut self) {
        self.tables.set_capacity(self.most_bytes - self.rows.weight().min(self.most_bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_outlives_its_table_within_its_times_and_until_its_key_is_written() {
        let bundle = BundleId(1);
        let mut cache = Cache::new(1 << 20, &Counter::default());
        let interval = Interval { from: 10, until: 20, table: Ok([0.0; 1000][..].into()) };
        let keys = Vec::from_iter((0..1000).map(|key: u32| key.to_string()));
        for key in &keys {
            cache.keep_row(bundle, key, &interval, &[7.0]);
            cache.share_memory();
            cache.keep_table(bundle, key, &interval);
        }
        assert!(cache.bytes() <= 1 << 20);

        let key = keys.iter().find(|key| cache.interval(bundle, key).is_none()).unwrap();
        assert_eq!(*cache.row(bundle, key, 19).unwrap().numbers, [7.0]);
        assert!(cache.row(bundle, key, 20).is_none() && cache.row(BundleId(2), key, 19).is_none());
        cache.forget([key.as_str()]);
        assert!(cache.row(bundle, key, 19).is_none());
    }
}
