//! What this replica can do with a code.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use sidewire_model::{Bundle, BundleId, Code, Decoder, Manifest, Posterior, Schema, SideTable};
use sidewire_service::delivery::{Answer, Origin};
use tokio::sync::watch;

use crate::error::{Error, Result};

/// A bundle's graphs, ready to run. The simulation has plain arithmetic in their place.
pub(crate) trait CloudHalf: Send + Sync {
    /// As [`Decoder::side_tables`].
    fn side_tables(&self, rows: &[f32]) -> Result<Vec<SideTable>>;

    /// As [`Decoder::decode`].
    fn decode(&self, samples: &[(Code<'_>, Option<&SideTable>)]) -> Result<Vec<Posterior>>;
}

impl CloudHalf for Decoder {
    fn side_tables(&self, rows: &[f32]) -> Result<Vec<SideTable>> {
        Ok(Self::side_tables(self, rows)?)
    }

    fn decode(&self, samples: &[(Code<'_>, Option<&SideTable>)]) -> Result<Vec<Posterior>> {
        Ok(Self::decode(self, samples)?)
    }
}

pub(crate) struct Served {
    pub(crate) bundle: Bundle,
    pub(crate) origin: Origin,
    pub(crate) labels: Arc<[String]>,
    /// One for each model thread.
    pub(crate) halves: Vec<Box<dyn CloudHalf>>,
    /// As [`Manifest::side_row`].
    pub(crate) side_row: Schema,
    /// The results stored with each label, or with a value nearest to each knot.
    pub(crate) label_counts: Vec<AtomicU64>,
}

impl Served {
    pub(crate) fn new(bundle: Bundle, halves: Vec<Box<dyn CloudHalf>>) -> Self {
        let labels: Arc<[String]> = bundle.manifest().labels.values().into();
        let label_counts = labels.iter().map(|_| AtomicU64::default()).collect();
        let origin = Origin::of(bundle.manifest());
        let side_row = bundle.manifest().side_row();
        Self { origin, bundle, labels, halves, side_row, label_counts }
    }

    /// Counts a stored result.
    pub(crate) fn count(&self, answer: &Answer) {
        let label = match (&self.manifest().details.numeric, answer.estimate) {
            (Some(numeric), Some(estimate)) => numeric.knots.nearest(estimate.value),
            _ => answer.label as usize,
        };
        self.label_counts[label].fetch_add(1, Relaxed);
    }

    pub(crate) fn id(&self) -> BundleId {
        self.origin.bundle
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        self.bundle.manifest()
    }
}

/// What a replica can do with the codes of some origin.
pub(crate) enum Standing<'a> {
    Served(&'a Arc<Served>),
    /// An operator has said that the bundle is gone for good.
    Retired,
    /// Nothing is known. During a rollout, other replicas may have it already.
    NotLoaded,
}

/// The bundles at one instant.
pub(crate) struct Catalog {
    /// Never empty. The last is the current one.
    pub(crate) served: Vec<Arc<Served>>,
    /// One that is also served is served.
    pub(crate) retired: BTreeSet<BundleId>,
}

impl Catalog {
    pub(crate) fn current(&self) -> &Arc<Served> {
        &self.served[self.served.len() - 1]
    }

    pub(crate) fn get(&self, id: BundleId) -> Option<&Arc<Served>> {
        self.served.iter().find(|served| served.id() == id)
    }

    /// A code is decoded by the bundle that made it, or else by the newest with the same encoder.
    pub(crate) fn standing(&self, origin: Origin) -> Standing<'_> {
        let alike = || self.served.iter().rfind(|served| served.origin.encodes_like(origin));
        match self.get(origin.bundle).or_else(alike) {
            Some(served) => Standing::Served(served),
            None if self.retired.contains(&origin.bundle) => Standing::Retired,
            None => Standing::NotLoaded,
        }
    }

    /// The bundle with this id, or the current one if the name is empty or `sidewire`.
    pub(crate) fn named(&self, name: &str) -> Result<Arc<Served>> {
        let found = match name {
            "" | "sidewire" => self.current(),
            _ => {
                let id = name.parse().map_err(|_| self.unknown(format!("{name:?}")))?;
                self.get(id).ok_or_else(|| self.unknown(id.to_string()))?
            }
        };
        Ok(Arc::clone(found))
    }

    /// The most side rows that a served bundle reads for one sample.
    pub(crate) fn longest_side_window(&self) -> usize {
        let manifests = self.served.iter().map(|served| served.manifest());
        let windows = manifests.filter_map(|manifest| manifest.details.side_window.as_ref());
        windows.map(|window| window.length()).max().unwrap_or(1)
    }

    pub(crate) fn unknown(&self, name: String) -> Error {
        Error::UnknownBundle { name, current: self.current().id() }
    }
}

/// The latest catalog. Clones share it.
#[derive(Clone)]
pub(crate) struct Bundles(watch::Sender<Arc<Catalog>>);

impl Bundles {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self(watch::Sender::new(Arc::new(catalog)))
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.0.borrow())
    }

    /// Tells the subscribers, if it differs from the last.
    pub(crate) fn publish(&self, catalog: Catalog) {
        let ids = |catalog: &Catalog| catalog.served.iter().map(|one| one.id()).collect::<Vec<_>>();
        let old = self.catalog();
        if ids(&old) != ids(&catalog) || old.retired != catalog.retired {
            self.0.send_replace(Arc::new(catalog));
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Catalog>> {
        self.0.subscribe()
    }
}
