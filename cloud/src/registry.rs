//! The bundles that are served, and their reloading.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::SystemTime,
};

use sidewire_model::{Bundle, BundleId, Decoder, Half, Manifest, Runtime};
use sidewire_service::BadInput;
use tokio::sync::watch;

use crate::{Error, Result, lock};

/// A path keeps serving this many of the bundles that have stood at it.
const VERSIONS: usize = 8;

pub(crate) struct Served {
    pub(crate) bundle: Bundle,
    pub(crate) labels: Arc<[String]>,
    /// One for each model thread.
    pub(crate) decoders: Vec<Decoder>,
    /// The results stored with each label.
    pub(crate) label_counts: Vec<AtomicU64>,
}

impl Served {
    pub(crate) fn manifest(&self) -> &Manifest {
        self.bundle.manifest()
    }

    pub(crate) fn labels(&self) -> &[String] {
        &self.labels
    }
}

/// What one path has held.
#[derive(Default)]
struct Slot {
    /// The size and time of each file when it was last read.
    stamp: Option<Vec<(u64, SystemTime)>>,
    versions: Vec<Arc<Served>>,
}

pub(crate) struct Registry {
    models: Vec<PathBuf>,
    runtime: Runtime,
    threads: usize,
    slots: Mutex<HashMap<PathBuf, Slot>>,
    /// Never empty. The last is the current one.
    pub(crate) served: watch::Sender<Vec<Arc<Served>>>,
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let listed = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let visible = listed.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    paths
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

impl Registry {
    pub(crate) fn open(
        models: Vec<PathBuf>,
        runtime: Runtime,
        threads: usize,
    ) -> anyhow::Result<Self> {
        let registry = Self {
            models,
            runtime,
            threads,
            slots: Mutex::default(),
            served: watch::Sender::default(),
        };
        for (path, error) in registry.reload() {
            if registry.models.contains(&path) || registry.served.borrow().is_empty() {
                return Err(error.into());
            }
            tracing::error!("{error}");
        }
        if registry.served.borrow().is_empty() {
            return Err(BadInput("--model names no bundle".into()).into());
        }
        Ok(registry)
    }

    fn load(&self, path: &Path) -> sidewire_model::Result<Served> {
        let bundle = Bundle::open(path, Half::Both)?;
        let decoders = (0..self.threads)
            .map(|_| Decoder::new(&bundle, &self.runtime))
            .collect::<Result<_, _>>()?;
        let label_counts =
            bundle.manifest().labels.values().iter().map(|_| AtomicU64::default()).collect();
        Ok(Served {
            labels: bundle.manifest().labels.values().into(),
            bundle,
            decoders,
            label_counts,
        })
    }

    /// Reads the paths whose files have changed, and returns those that failed. They go on
    /// serving what they did.
    pub(crate) fn reload(&self) -> Vec<(PathBuf, sidewire_model::Error)> {
        let paths: Vec<PathBuf> =
            self.models.iter().flat_map(|model| bundle_paths(model)).collect();
        let (mut slots, mut failures) = (lock(&self.slots), Vec::new());
        for path in &paths {
            let stamp = |file: &PathBuf| {
                file.metadata().and_then(|about| Ok((about.len(), about.modified()?))).ok()
            };
            let (stamp, slot) = (
                entries(path).iter().filter_map(stamp).collect(),
                slots.entry(path.clone()).or_default(),
            );
            if slot.stamp.replace(stamp) == slot.stamp {
                continue;
            }
            match self.load(path) {
                Ok(new) => {
                    tracing::info!(
                        "serving the bundle {} from {}",
                        new.bundle.id(),
                        path.display()
                    );
                    slot.versions.retain(|old| old.bundle.id() != new.bundle.id());
                    slot.versions.push(Arc::new(new));
                    slot.versions.drain(..slot.versions.len().saturating_sub(VERSIONS));
                }
                Err(error) => failures.push((path.clone(), error)),
            }
        }
        // A directory that cannot be read just now has retired nothing.
        let unreadable =
            |model: &&PathBuf| paths.contains(model) && slots[*model].versions.is_empty();
        if self.served.borrow().is_empty() || !self.models.iter().any(|model| unreadable(&model)) {
            let served: Vec<_> =
                paths.iter().flat_map(|path| slots[path].versions.clone()).collect();
            let ids =
                |list: &[Arc<Served>]| list.iter().map(|one| one.bundle.id()).collect::<Vec<_>>();
            if !served.is_empty() && ids(&served) != ids(&self.served.borrow()) {
                self.served.send_replace(served);
                slots.retain(|path, _| paths.contains(path));
            }
        }
        failures
    }

    pub(crate) fn get(&self, id: BundleId) -> Result<Arc<Served>> {
        let found = self.served.borrow().iter().find(|one| one.bundle.id() == id).cloned();
        found.ok_or_else(|| Error::UnknownBundle(id.to_string()))
    }

    pub(crate) fn current(&self) -> Arc<Served> {
        let served = self.served.borrow();
        Arc::clone(&served[served.len() - 1])
    }

    /// The bundle with this id, or the current one if the name is empty or `sidewire`.
    pub(crate) fn named(&self, name: &str) -> Result<Arc<Served>> {
        match name {
            "" | "sidewire" => Ok(self.current()),
            id => self.get(id.parse().map_err(|_| Error::UnknownBundle(format!("{id:?}")))?),
        }
    }
}
