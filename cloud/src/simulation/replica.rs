//! One cloud: the real core, with its workers as tasks.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::bundles::BUNDLES;
use crate::{
    bundles::{Bundles, Catalog},
    ingest::{Parts, Settings},
    metrics::Metrics,
    store::memory::Memory,
};

pub(super) const SIDE_MAX_AGE: Duration = Duration::from_secs(600);
pub(super) const CACHE_BYTES: u64 = 1000;

pub(super) struct Replica {
    pub(super) parts: Parts,
    pub(super) bundles: Bundles,
    /// Dropping it is a crash.
    _workers: JoinSet<()>,
}

/// Of the bundles with these numbers. The last that is served is current.
pub(super) fn catalog(served: &[usize], retired: &[usize]) -> Catalog {
    Catalog {
        served: served.iter().map(|&number| Arc::clone(&BUNDLES[number])).collect(),
        retired: retired.iter().map(|&number| BUNDLES[number].id()).collect(),
    }
}

impl Replica {
    pub(super) fn start(bundles: Bundles, store: &Memory, metrics: &Arc<Metrics>) -> Self {
        let settings = Settings {
            model_threads: 1,
            queue_bytes: 20 << 10,
            cache_bytes: CACHE_BYTES,
            most_sessions: 64,
            side_max_age: Some(SIDE_MAX_AGE),
            side_wait: Duration::ZERO,
        };
        let (parts, workers) =
            Parts::new(&settings, bundles.clone(), || Ok(Box::new(store.clone())), metrics)
                .unwrap();
        let workers = workers.into_iter().map(|worker| worker.work).collect();
        Self { parts, bundles, _workers: workers }
    }
}
