//! Finds where to go on in a file, by comparing its rows with those that the spool has taken.

use std::{collections::HashMap, sync::Mutex};

use sidewire_service::lock;

use super::input::Input;
use crate::spool::{FileProgress, KnownFile, Prefix};

/// Where to go on in a file.
#[derive(Debug, Clone, Copy)]
pub(super) struct Resume {
    pub(super) id: u64,
    /// The samples to pass over.
    pub(super) taken: Prefix,
}

impl Resume {
    pub(super) fn new_file() -> Self {
        Self { id: rand::random_range(1..1 << 53), taken: FileProgress::default().whole() }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Finding {
    /// It has no sample yet.
    Empty,
    /// No known file starts as it does.
    New,
    /// It starts with all that was taken of a known file.
    Known(Resume),
    /// It starts as a known file does, and ends before that did. It is an earlier copy, as far as
    /// can be seen.
    EarlierCopy,
    /// It starts with a known file's first sample, and is not that file.
    Alike,
}

/// How far each file has been read. That is ahead of the spool by the samples on their way to it.
pub(super) struct KnownFiles(Mutex<HashMap<Option<u64>, Vec<FileProgress>>>);

impl KnownFiles {
    pub(super) fn new(files: &[KnownFile]) -> Self {
        let known = Self(Mutex::default());
        files.iter().for_each(|file| known.advance(file.taken));
        known
    }

    pub(super) fn advance(&self, taken: FileProgress) {
        let mut by_first = lock(&self.0);
        // The file of format version 1 gains its first sample's hash when it is read again.
        if taken.id == 0 {
            by_first.remove(&None);
        }
        let alike = by_first.entry(taken.first).or_default();
        match alike.iter_mut().rfind(|file| file.id == taken.id) {
            Some(file) => *file = taken,
            None => alike.push(taken),
        }
    }

    /// Whether a file has been read exactly this far. It has not if its last samples were bad.
    pub(super) fn has(&self, taken: FileProgress) -> bool {
        let by_first = lock(&self.0);
        let mut alike = by_first.get(&taken.first).into_iter().flatten();
        alike.any(|file| file.id == taken.id && file.samples == taken.samples)
    }

    /// Reads as much of `input` as it takes to tell.
    pub(super) fn compare(&self, mut input: Input) -> Finding {
        input.taken_before = u64::MAX;
        if !skip_a_sample(&mut input) {
            return Finding::Empty;
        }
        let candidates: Vec<FileProgress> = {
            let by_first = lock(&self.0);
            [input.progress.first, None]
                .iter()
                .filter_map(|first| by_first.get(first))
                .flatten()
                .copied()
                .collect()
        };
        let whole: HashMap<Prefix, u64> =
            candidates.iter().map(|file| (file.whole(), file.id)).collect();
        let before_open_line = |file: &FileProgress| {
            Some((
                Prefix { samples: file.samples - 1, fingerprint: file.before_open_line? },
                file.id,
            ))
        };
        let open: HashMap<Prefix, u64> = candidates.iter().filter_map(before_open_line).collect();
        let checkpoints: HashMap<Prefix, u64> =
            candidates.iter().map(|file| (file.checkpoint(), file.samples)).collect();
        let longest = candidates.iter().map(|file| file.samples).max().unwrap_or(0);

        let mut found = None;
        let mut longest_alike = 0;
        let mut before = None;
        loop {
            let now = input.progress.whole();
            if let Some(&id) = whole.get(&now) {
                found = Some(Resume { id, taken: now });
            } else if let Some((before, &id)) =
                before.and_then(|before| open.get_key_value(&before))
            {
                // The line that was taken without an ending has grown since.
                found =
                    Some(Resume { id, taken: if input.uses_last_cells() { *before } else { now } });
            }
            longest_alike = longest_alike.max(checkpoints.get(&now).copied().unwrap_or(0));
            before = Some(now);
            if now.samples >= longest || !skip_a_sample(&mut input) {
                break;
            }
        }
        match found {
            Some(resume) => Finding::Known(resume),
            None if longest_alike > input.progress.samples => Finding::EarlierCopy,
            None if candidates.iter().any(|file| file.first.is_some()) => Finding::Alike,
            None => Finding::New,
        }
    }
}

/// Returns false at the end. Bad rows are left for the pass that sends.
fn skip_a_sample(input: &mut Input) -> bool {
    std::iter::from_fn(|| input.next()).any(|sample| sample.is_ok())
}
