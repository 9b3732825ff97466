//! Reads the bundles that `--model` names, and again when their files change.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use sidewire_model::{Bundle, BundleId, Decoder, Half, Runtime};
use sidewire_service::BadInput;

use super::catalog::{Catalog, CloudHalf, Served};
use crate::watched::{Reload, Watched, entries};

/// A path keeps serving this many of the bundles that have stood at it.
const VERSIONS: usize = 8;

/// What one path has held.
#[derive(Default)]
struct Slot {
    files: Watched,
    /// Oldest first.
    versions: Vec<Arc<Served>>,
}

/// A path that has failed to load, in a way that has not been reported yet.
pub(crate) struct Failure {
    path: PathBuf,
    pub(crate) error: sidewire_model::Error,
}

pub(crate) struct Loader {
    models: Vec<PathBuf>,
    retired_by_flag: Vec<BundleId>,
    runtime: Runtime,
    threads: usize,
    slots: HashMap<PathBuf, Slot>,
}

/// `model` itself, or the directories in it by name if it holds no manifest.
fn bundle_paths(model: &Path) -> Vec<PathBuf> {
    let inner: Vec<PathBuf> = entries(model).into_iter().filter(|path| path.is_dir()).collect();
    if inner.is_empty() || model.join("manifest.json").exists() {
        vec![model.to_owned()]
    } else {
        inner
    }
}

/// The id in a path that ends in `ID.retired`.
fn retired_by(marker: PathBuf) -> Option<BundleId> {
    marker.file_name()?.to_str()?.strip_suffix(".retired")?.parse().ok()
}

fn load(path: &Path, runtime: &Runtime, threads: usize) -> sidewire_model::Result<Served> {
    let bundle = Bundle::open(path, Half::Both)?;
    let mut halves: Vec<Box<dyn CloudHalf>> = Vec::new();
    for _ in 0..threads {
        halves.push(Box::new(Decoder::new(&bundle, runtime)?));
    }
    Served::new(bundle, halves)
}

impl Loader {
    /// Fails if a bundle that is named itself does not load, or if none does.
    pub(crate) fn open(
        models: Vec<PathBuf>,
        retired_by_flag: Vec<BundleId>,
        runtime: Runtime,
        threads: usize,
    ) -> anyhow::Result<(Self, Catalog)> {
        let mut loader = Self { models, retired_by_flag, runtime, threads, slots: HashMap::new() };
        let (catalog, failures) = loader.reload();
        for Failure { path, error } in failures {
            if catalog.is_none() || loader.models.contains(&path) {
                return Err(error.into());
            }
            tracing::error!("{error}");
        }
        Ok((loader, catalog.ok_or_else(|| BadInput("--model names no bundle".into()))?))
    }

    /// Makes the next reload read every path.
    pub(crate) fn forget(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.files.forget());
    }

    /// Reads the paths that have changed or that failed before. One that fails goes on serving what
    /// it did. There is no new catalog if a `--model` has nothing to serve just now.
    pub(crate) fn reload(&mut self) -> (Option<Catalog>, Vec<Failure>) {
        let paths: Vec<_> = self.models.iter().flat_map(|model| bundle_paths(model)).collect();
        let failures = paths.iter().filter_map(|path| self.reload_path(path)).collect();

        let served: Vec<_> =
            paths.iter().flat_map(|path| self.slots[path].versions.clone()).collect();
        let unreadable =
            |model: &PathBuf| paths.contains(model) && self.slots[model].versions.is_empty();
        if served.is_empty() || self.models.iter().any(unreadable) {
            return (None, failures);
        }
        self.slots.retain(|path, _| paths.contains(path));

        let marked = self.models.iter().flat_map(|model| entries(model)).filter_map(retired_by);
        let retired: BTreeSet<_> = marked.chain(self.retired_by_flag.iter().copied()).collect();
        (Some(Catalog { served, retired }), failures)
    }

    fn reload_path(&mut self, path: &Path) -> Option<Failure> {
        let slot = self.slots.entry(path.to_owned()).or_default();
        match slot.files.reload(&entries(path), || load(path, &self.runtime, self.threads)) {
            Reload::Unchanged => None,
            Reload::Failed { error, first_time } => {
                first_time.then(|| Failure { path: path.to_owned(), error })
            }
            Reload::Loaded(new) => {
                if slot.versions.last().is_none_or(|newest| newest.id() != new.id()) {
                    tracing::info!("serving the bundle {} from {}", new.id(), path.display());
                    slot.versions.retain(|old| old.id() != new.id());
                    slot.versions.push(Arc::new(new));
                    slot.versions.drain(..slot.versions.len().saturating_sub(VERSIONS));
                }
                None
            }
        }
    }
}
