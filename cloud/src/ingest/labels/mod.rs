//! Late labels: each is joined with its samples' results, and stored with their codes.
//!
//! Results have no index by key, which would slow every write. So a search reads them in their order,
//! and remembers the times on each page: a later one passes over the pages that cannot match.

mod examples;
mod matcher;
mod scoring;

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use examples::{Example, ExamplePage, ExampleQuery};
use lru::LruCache;
use matcher::Matcher;
pub(crate) use matcher::{Label, Subject};
use sidewire_service::{delivery::SampleId, lock};
use tokio::time::Instant;

use super::{reader::Reader, writer::Writer};
use crate::{
    bundles::Catalog,
    error::{Error, Result, check_name, check_time},
    metrics::Metrics,
    sides::Freshness,
    store::{Kept, PageQuery, Shelf, Store, StoredResult, Truth},
};

const LABELS_A_CALL: usize = 100_000;
const RESULTS_A_PAGE: usize = 5000;
/// They cover 500,000,000 results, in 20 MB.
const REMEMBERED_PAGES: usize = 100_000;
/// After this long, a call says how far it has got, and its client calls again.
const LONGEST_SEARCH: Duration = Duration::from_secs(3);
/// Ids are looked up together if their numbers are within this.
const NEARBY_IDS: u64 = 4096;

/// What is remembered of a page of results.
struct PageTimes {
    earliest: i64,
    latest: i64,
    /// The cursor after it.
    next: String,
}

pub(crate) struct Labels {
    pages: Reader,
    writer: Writer,
    freshness: Freshness,
    metrics: Arc<Metrics>,
    /// By the cursor before each page. Results never change, so only a restore outdates it.
    page_times: Mutex<LruCache<String, PageTimes>>,
}

/// What one call has done.
pub(crate) struct Progress {
    /// For each label, the samples that it fitted.
    pub(crate) matched: Vec<u32>,
    /// Where the search goes on from, if it has not ended.
    pub(crate) cursor: Option<String>,
}

struct Search<'a> {
    labels: &'a [Label],
    catalog: &'a Catalog,
    matcher: Matcher<'a>,
    matched: Vec<u32>,
    /// By place, until they are stored.
    found: BTreeMap<String, Kept>,
}

impl Search<'_> {
    fn offer(&mut self, result: &StoredResult) {
        let is_of_its_kind = |&place: &usize| match self.labels[place].truth {
            Truth::Class(_) => result.answer.estimate.is_none(),
            Truth::Number(_) => !result.answer.has_label(),
        };
        let places = self
            .matcher
            .places(result)
            .filter(is_of_its_kind)
            .inspect(|&place| self.matched[place] += 1);
        if let Some(last) = places.max() {
            let sample = scoring::labelled(result, &self.labels[last], self.catalog);
            self.found.insert(sample.place(), sample);
        }
    }
}

fn check(label: &Label) -> Result<()> {
    match &label.subject {
        Subject::Id(id) if id.seq >= 1 << 53 || id.source.epoch >= 1 << 53 => {
            return Err(Error::invalid("an epoch or a seq is below 2^53"));
        }
        Subject::Id(id) => check_name("device name", &id.source.device)?,
        Subject::Key(key) => check_name("key", key)?,
        Subject::Moment { key, time } => check_name("key", key).and(check_time(*time))?,
    }
    match &label.truth {
        Truth::Class(class) => check_name("label", class),
        Truth::Number(number) if number.is_finite() => Ok(()),
        Truth::Number(number) => Err(Error::Invalid(format!("{number} is no value for a label"))),
    }
}

/// Leaves out a sample that an earlier call gave a label nearer to its time.
fn without_the_farther(store: &mut dyn Store, samples: Vec<Kept>) -> Result<Vec<Kept>> {
    let mut nearest = Vec::with_capacity(samples.len());
    for sample in samples {
        let earlier = if sample.distance > 0 { store.with_label(&sample)? } else { None };
        if earlier.is_none_or(|earlier| sample.distance <= earlier.distance) {
            nearest.push(sample);
        }
    }
    Ok(nearest)
}

impl Labels {
    pub(super) fn new(
        pages: Reader,
        writer: Writer,
        freshness: Freshness,
        metrics: Arc<Metrics>,
    ) -> Self {
        let page_times = LruCache::new(NonZeroUsize::MIN.saturating_add(REMEMBERED_PAGES));
        Self { pages, writer, freshness, metrics, page_times: Mutex::new(page_times) }
    }

    /// Labels the results after `cursor`, and returns once that is durable. It is safe to repeat.
    /// A label's time may be `within` so many milliseconds of its sample's.
    pub(crate) async fn put(
        &self,
        labels: &[Label],
        within: i64,
        cursor: String,
        catalog: &Catalog,
    ) -> Result<Progress> {
        if labels.len() > LABELS_A_CALL {
            return Err(Error::invalid("a call has over 100,000 labels"));
        }
        labels.iter().try_for_each(check)?;
        let matcher = Matcher::new(labels, within);
        let mut search = Search {
            labels,
            catalog,
            matcher,
            matched: vec![0; labels.len()],
            found: BTreeMap::new(),
        };
        if cursor.is_empty()
            && let Some(results) = self.look_up(&search.matcher.ids()).await?
        {
            results.iter().for_each(|result| search.offer(result));
            search.matcher.forget_ids();
        }
        let cursor = match self.scan(&mut search, cursor.clone()).await {
            // The remembered pages may be of a history that a restore has undone.
            Err(Error::Invalid(_)) => {
                lock(&self.page_times).clear();
                self.scan(&mut search, cursor).await?
            }
            outcome => outcome?,
        };
        self.store(&mut search).await?;
        Ok(Progress { matched: search.matched, cursor })
    }

    /// The results of `ids`, which are in order. `None` if the store cannot soon find them all by their numbers.
    async fn look_up(&self, ids: &[&SampleId]) -> Result<Option<Vec<StoredResult>>> {
        let started = Instant::now();
        let are_near = |a: &&SampleId, b: &&SampleId| {
            a.source == b.source && a.seq / NEARBY_IDS == b.seq / NEARBY_IDS
        };
        let mut found = Vec::new();
        for nearby in ids.chunk_by(are_near) {
            let source = nearby[0].source.clone();
            let seqs = nearby[0].seq..nearby[nearby.len() - 1].seq + 1;
            let read = move |store: &mut dyn Store| {
                Ok((store.ledger(&source)?, store.stored(&source, seqs)?))
            };
            let (ledger, mut results) = self.pages.read(read).await?;
            results.retain(|result| nearby.binary_search(&&result.id).is_ok());
            let taken = nearby.iter().filter(|id| ledger.is_taken(id.seq)).count();
            if results.len() < taken || started.elapsed() > LONGEST_SEARCH {
                return Ok(None);
            }
            found.extend(results);
        }
        Ok(Some(found))
    }

    /// Returns where to go on from, if the time ran out.
    async fn scan(&self, search: &mut Search<'_>, mut cursor: String) -> Result<Option<String>> {
        let started = Instant::now();
        while search.matcher.may_match(i64::MIN, i64::MAX) {
            cursor = self.next_that_may_match(cursor, &search.matcher);
            let query =
                PageQuery { cursor: cursor.clone(), limit: RESULTS_A_PAGE, ..PageQuery::default() };
            let page = self.pages.read(move |store| store.page(&query)).await?;
            page.results.iter().for_each(|(result, _)| search.offer(result));
            if page.end {
                break;
            }

            let times = || page.results.iter().map(|(result, _)| result.time);
            if let (Some(earliest), Some(latest)) = (times().min(), times().max()) {
                lock(&self.page_times)
                    .put(cursor, PageTimes { earliest, latest, next: page.cursor.clone() });
            }
            self.store(search).await?;
            if started.elapsed() > LONGEST_SEARCH {
                return Ok(Some(page.cursor));
            }
            cursor = page.cursor;
        }
        Ok(None)
    }

    fn next_that_may_match(&self, mut cursor: String, matcher: &Matcher<'_>) -> String {
        let mut known = lock(&self.page_times);
        while let Some(page) =
            known.get(&cursor).filter(|page| !matcher.may_match(page.earliest, page.latest))
        {
            cursor.clone_from(&page.next);
        }
        cursor
    }

    /// A few at a time, between the commits of results.
    async fn store(&self, search: &mut Search<'_>) -> Result<()> {
        let found: Vec<Kept> = std::mem::take(&mut search.found).into_values().collect();
        for some in found.chunks(Shelf::Labels.step()) {
            let some = some.to_vec();
            let nearest = self.pages.read(move |store| without_the_farther(store, some)).await?;
            self.writer.keep(Shelf::Labels, nearest.clone()).await?;
            nearest.iter().for_each(|sample| scoring::count(sample, &self.metrics));
        }
        Ok(())
    }

    pub(crate) async fn examples(&self, query: ExampleQuery) -> Result<ExamplePage> {
        let freshness = self.freshness;
        self.pages.read(move |store| examples::read_page(store, query, freshness)).await
    }
}
