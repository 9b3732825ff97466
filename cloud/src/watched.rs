//! Files that are read again when they change, and for as long as reading them fails.

use std::{
    fmt::Display,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// A file that changed this recently may change again without its times showing it.
const UNSETTLED: Duration = Duration::from_millis(50);

/// What changes when a file is written, replaced, or given another mode.
#[derive(Debug, PartialEq)]
struct Stamp {
    inode: u64,
    length: u64,
    changed_at: SystemTime,
}

fn stamp(path: &Path) -> Option<Stamp> {
    let about = path.metadata().ok()?;
    let since_1970 = Duration::new(about.ctime().max(0) as u64, about.ctime_nsec() as u32);
    let changed_at = SystemTime::UNIX_EPOCH + since_1970;
    Some(Stamp { inode: about.ino(), length: about.len(), changed_at })
}

/// The entries of a directory that are not hidden, by name. A path that is no directory has none.
pub(crate) fn entries(directory: &Path) -> Vec<PathBuf> {
    let listed = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let visible = listed.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// What came of looking at some files.
pub(crate) enum Reload<T, E> {
    Unchanged,
    Loaded(T),
    /// `first_time` is false while the same failure repeats.
    Failed {
        error: E,
        first_time: bool,
    },
}

/// Remembers whether some files have been loaded as they now are.
#[derive(Default)]
pub(crate) struct Watched {
    /// The files as they were just before they were loaded. `None` until a load has succeeded.
    loaded: Option<Vec<Option<Stamp>>>,
    last_failure: Option<String>,
}

impl Watched {
    /// Makes the next [`Self::reload`] load the files, changed or not.
    pub(crate) fn forget(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn reload<T, E: Display>(
        &mut self,
        files: &[PathBuf],
        load: impl FnOnce() -> Result<T, E>,
    ) -> Reload<T, E> {
        let stamps: Vec<_> = files.iter().map(|file| stamp(file)).collect();
        if self.loaded.as_ref() == Some(&stamps) {
            return Reload::Unchanged;
        }
        let recent = |stamp: &Stamp| stamp.changed_at.elapsed().is_ok_and(|age| age < UNSETTLED);
        let settled = !stamps.iter().flatten().any(recent);
        match load() {
            Ok(value) => {
                *self = Self { loaded: settled.then_some(stamps), last_failure: None };
                Reload::Loaded(value)
            }
            Err(error) => {
                self.loaded = None;
                let first_time = self.last_failure.replace(error.to_string()) != self.last_failure;
                Reload::Failed { error, first_time }
            }
        }
    }
}
