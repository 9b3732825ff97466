//! The files that `--input` names, and what rotation makes of them.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use glob::{MatchOptions, Pattern};
use sidewire_service::BadInput;

use crate::spool::{MOST_FILES, Stamp};

/// Half of what a spool remembers, so that none that is still there is forgotten and sent again.
pub(super) const MOST_LOGS: usize = MOST_FILES / 2;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Names a file, whatever it is renamed to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    pub(super) fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), number: file.ino() }
    }
}

/// Spools store it, so it never changes. It leaves out the device, whose number a reboot can change.
pub(super) fn stamp_of(file: &Metadata) -> Stamp {
    let parts = [file.ino(), file.len(), file.mtime() as u64, file.mtime_nsec() as u64];
    Stamp(twox_hash::XxHash64::oneshot(0, parts.map(u64::to_le_bytes).as_flattened()))
}

/// Why a file is looked at.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Standing {
    /// `--input` names it.
    Named,
    /// It is named as a rotation of such a file: `log.csv.1`, `log.csv-20250314.gz`.
    Rotated,
    /// `log-2.csv` may be one too, or another sensor's log. Only its rows can tell.
    Doubtful,
}

#[derive(Debug, Clone)]
pub(super) struct Log {
    pub(super) path: PathBuf,
    /// Its name before any rotation.
    pub(super) original: PathBuf,
    pub(super) standing: Standing,
    pub(super) inode: Inode,
    pub(super) stamp: Stamp,
    pub(super) modified: SystemTime,
}

/// A path, or a glob.
pub(super) struct LogNames {
    directory: PathBuf,
    directory_is_a_glob: bool,
    name: Pattern,
}

/// Each `stem` that `name` is, with a number or a date after it.
fn before_a_counter(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices(['.', '-', '_']).filter_map(|(at, _)| {
        let counter = &name[at + 1..];
        let is_counter = counter.starts_with(|letter: char| letter.is_ascii_digit())
            && counter.chars().all(|letter| letter.is_ascii_digit() || ".-_:T".contains(letter));
        is_counter.then(|| &name[..at])
    })
}

impl LogNames {
    /// Whether `input` stands for several files.
    pub(super) fn is_glob(input: &Path) -> bool {
        !input.exists() && input.to_string_lossy().contains(WILDCARDS)
    }

    pub(super) fn new(input: &Path) -> Result<Self, BadInput> {
        let bad = |cause: &dyn std::fmt::Display| {
            BadInput(format!("--input {}: {cause}", input.display()))
        };
        let directory =
            input.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let name = input.file_name().ok_or_else(|| bad(&"it names no file"))?.to_string_lossy();
        let name = if Self::is_glob(input) { name.into_owned() } else { Pattern::escape(&name) };
        if Self::is_glob(directory) {
            Pattern::new(&directory.to_string_lossy()).map_err(|error| bad(&error))?;
        }
        Ok(Self {
            directory: directory.to_owned(),
            directory_is_a_glob: Self::is_glob(directory),
            name: Pattern::new(&name).map_err(|error| bad(&error))?,
        })
    }

    pub(super) fn names(&self, name: &str) -> bool {
        // Programs hide a file while they copy it.
        self.name.matches_with(
            name,
            MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() },
        )
    }

    /// Why the file `name` is looked at, and its name before any rotation.
    fn standing(&self, name: &str) -> Option<(Standing, String)> {
        let unpacked = name.strip_suffix(".gz").unwrap_or(name);
        // Without an ending before it, only a point or a date marks a counter: `pump-2` is no rotation.
        let is_rotation = |stem: &&str| {
            stem.contains('.')
                || unpacked[stem.len()..].starts_with('.')
                || unpacked.len() > stem.len() + 6
        };
        let mut originals =
            before_a_counter(unpacked).filter(is_rotation).chain(unpacked.strip_suffix(".old"));
        if let Some(original) = originals.find(|original| self.names(original)) {
            return Some((Standing::Rotated, original.to_owned()));
        }
        if self.names(name) {
            return Some((Standing::Named, name.to_owned()));
        }
        if self.names(unpacked) {
            return Some((Standing::Rotated, unpacked.to_owned()));
        }
        let (stem, ending) = unpacked.rsplit_once('.')?;
        let mut originals = before_a_counter(stem).map(|stem| format!("{stem}.{ending}"));
        originals
            .find(|original| self.names(original))
            .map(|original| (Standing::Doubtful, original))
    }

    /// The files that are there now, the longest unchanged first.
    pub(super) fn list(&self) -> Vec<Log> {
        let directories = match self.directory_is_a_glob {
            true => glob::glob(&self.directory.to_string_lossy())
                .into_iter()
                .flatten()
                .flatten()
                .collect(),
            false => vec![self.directory.clone()],
        };
        let entries = directories
            .iter()
            .flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
        let log = |entry: fs::DirEntry| {
            let (standing, original) = self.standing(&entry.file_name().to_string_lossy())?;
            let path = entry.path();
            let file = path.metadata().ok().filter(Metadata::is_file)?;
            Some(Log {
                original: path.with_file_name(original),
                path,
                standing,
                inode: Inode::of(&file),
                stamp: stamp_of(&file),
                modified: file.modified().ok()?,
            })
        };
        let mut logs: Vec<Log> = entries.filter_map(log).collect();
        logs.sort_by_cached_key(|log| {
            (log.modified, log.standing == Standing::Named, log.path.clone())
        });
        logs
    }

    /// Those of `logs` that it [includes](Self::includes).
    pub(super) fn included(&self, logs: &[Log]) -> Vec<Log> {
        logs.iter().filter(|log| self.includes(log)).cloned().collect()
    }

    /// Whether `--input` names the file itself, rotated or not.
    pub(super) fn includes(&self, log: &Log) -> bool {
        log.path.file_name().is_some_and(|name| self.names(&name.to_string_lossy()))
    }
}

/// Fails if there are more than a spool is sure to remember.
pub(super) fn check_count(logs: &[Log], input: &Path) -> Result<(), BadInput> {
    if logs.len() <= MOST_LOGS {
        return Ok(());
    }
    let count = logs.len();
    let input = input.display();
    Err(BadInput(format!(
        "{input} is {count} files; the limit is {MOST_LOGS}. Move the old ones away"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_are_told_from_other_files() {
        let standing = |input: &str, name: &str| {
            LogNames::new(Path::new(input)).unwrap().standing(name).map(|(standing, _)| standing)
        };
        for name in [
            "log.csv.1",
            "log.csv.2.gz",
            "log.csv-20250314",
            "log.csv.2025-03-14_09",
            "log.csv.old",
        ] {
            assert_eq!(standing("log.csv", name), Some(Standing::Rotated), "{name}");
            assert_eq!(standing("*.csv", name), Some(Standing::Rotated), "{name}");
        }
        assert_eq!(standing("log.csv", "log-2.csv"), Some(Standing::Doubtful));
        assert_eq!(standing("*.csv", "log-2.csv"), Some(Standing::Named));
        for (input, name) in [("log.csv", "log.csv.swp"), ("*.csv", ".log.csv"), ("pump", "pump-2")]
        {
            assert_eq!(standing(input, name), None, "{name}");
        }
    }
}
