//! Finds where to go on in a file, by comparing its rows with those that the spool has taken.

use std::{collections::HashMap, fmt::Display, sync::Mutex};

use sidewire_data::Record;
use sidewire_service::lock;

use super::input::Input;
use crate::spool::{FileProgress, KnownFile, Prefix};

/// Of the known files that start alike, only the latest are searched for a part in common.
const MOST_SEARCHED: usize = 8;
/// Rows that seldom change could be any file's. After this many changes, they are one file's own.
const TELLING_CHANGES: usize = 8;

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
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(super) enum Finding {
    /// It has no sample yet.
    Empty,
    /// No known file starts as it does.
    New,
    /// It starts with all that was taken of a known file.
    Known(Resume),
    /// It starts with a known file's first sample, and not with all of them.
    Partly(Overlap),
}

/// What a file shares with the known ones that start as it does.
#[derive(Debug, Clone, Copy)]
pub(super) struct Overlap {
    /// All of its own samples, if it ends before one of those did.
    pub(super) own: Option<FileProgress>,
    /// Whether it is an earlier copy of one, as far as can be seen.
    pub(super) is_earlier_copy: bool,
    /// Samples of its own that were taken, if they are so many that it can only be that same file.
    taken: Option<Prefix>,
}

impl Overlap {
    /// Where to go on in the file `name`, with a warning.
    pub(super) fn resume(self, name: impl Display) -> Resume {
        let new = Resume::new_file();
        let plan = self.taken.map_or("all of it is sent".to_owned(), |taken| {
            format!("it goes on after {} samples, and a few may be stored twice", taken.samples)
        });
        tracing::warn!(
            "{name}: it starts as a file that this spool has taken, but does not hold all of that \
             file's samples, so {plan}"
        );
        Resume { taken: self.taken.unwrap_or(new.taken), ..new }
    }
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
        let Some(first) = next_sample(&mut input) else { return Finding::Empty };
        let candidates: Vec<FileProgress> = {
            let by_first = lock(&self.0);
            let alike = [input.progress.first, None].map(|first| by_first.get(&first));
            alike.into_iter().flatten().flatten().copied().collect()
        };
        let mut comparison = Comparison::new(&candidates);
        comparison.note(&input, Some(&first));
        while comparison.could_go_on(&input) {
            let Some(step) = input.step() else { return comparison.finding(Some(input.progress)) };
            // Bad rows are left for the pass that sends.
            comparison.note(&input, step.ok().flatten().as_ref());
        }
        comparison.finding(None)
    }
}

fn next_sample(input: &mut Input) -> Option<Record> {
    std::iter::from_fn(|| input.next()).find_map(Result::ok)
}

/// Whether `input` starts with all of `own`, and has more.
pub(super) fn continues(mut input: Input, own: FileProgress) -> bool {
    input.taken_before = u64::MAX;
    while next_sample(&mut input).is_some() && input.progress.first == own.first {
        if input.progress.samples == own.samples {
            return input.progress.whole() == own.whole() && next_sample(&mut input).is_some();
        }
    }
    false
}

/// One file, row by row, beside the known files that start as it does.
struct Comparison<'a> {
    candidates: &'a [FileProgress],
    /// The candidates by their samples, by their readings, and by the samples before an open line.
    whole: HashMap<Prefix, &'a FileProgress>,
    by_readings: HashMap<Prefix, &'a FileProgress>,
    before_open_line: HashMap<Prefix, &'a FileProgress>,
    checkpoints: HashMap<Prefix, &'a FileProgress>,
    most_samples: u64,
    most_readings: u64,

    /// The file's samples so far.
    seen: Prefix,
    /// The hash of the last sample alone, and how often that has changed, up to [`TELLING_CHANGES`].
    last_sample: u64,
    changes: usize,
    /// After the longest candidate that the file has held in full.
    found: Option<Resume>,
    /// The longest candidate of which it has held a quarter.
    likest: Option<&'a FileProgress>,
    has_parted_from_likest: bool,
    /// Its most samples that are also half of a candidate's.
    shared: Option<Prefix>,
}

impl<'a> Comparison<'a> {
    fn new(candidates: &'a [FileProgress]) -> Self {
        let by = |prefix: fn(&FileProgress) -> Option<Prefix>| {
            candidates.iter().filter_map(|file| Some((prefix(file)?, file))).collect()
        };
        let readings = candidates.iter().filter_map(|file| file.readings);
        Self {
            candidates,
            whole: by(|file| Some(file.whole())),
            by_readings: by(|file| file.readings),
            before_open_line: by(|file| {
                file.open_line
                    .map(|line| Prefix { samples: file.samples - 1, fingerprint: line.before })
            }),
            checkpoints: by(|file| Some(file.checkpoint())),
            most_samples: candidates.iter().map(|file| file.samples).max().unwrap_or(0),
            most_readings: readings.map(|readings| readings.samples).max().unwrap_or(0),
            seen: Prefix::default(),
            last_sample: 0,
            changes: 0,
            found: None,
            likest: None,
            has_parted_from_likest: false,
            shared: None,
        }
    }

    fn could_go_on(&self, input: &Input) -> bool {
        self.seen.samples < self.most_samples
            || input.readings.is_some_and(|readings| readings.samples < self.most_readings)
    }

    /// `input` has read one more row, which has completed `sample`.
    fn note(&mut self, input: &Input, sample: Option<&Record>) {
        let now = input.progress.whole();
        if input.readings.is_some_and(|readings| self.by_readings.contains_key(&readings)) {
            // Unless the samples below say otherwise, these rows were cut into other windows.
            self.found = Some(Resume { taken: now, ..Resume::new_file() });
        }
        let Some(sample) = sample else { return };
        let before = std::mem::replace(&mut self.seen, now);
        if let Some(file) = self.whole.get(&now) {
            self.found = Some(Resume { id: file.id, taken: now });
        } else if let Some(file) = self.before_open_line.get(&before).filter(|_| before.samples > 0)
        {
            // The line that was taken without an ending has grown since.
            let has_changed = file.open_line.is_some_and(|line| line.ends_in_a_used_cell);
            self.found =
                Some(Resume { id: file.id, taken: if has_changed { before } else { now } });
        }
        self.note_overlap(sample);
    }

    fn note_overlap(&mut self, sample: &Record) {
        if self.changes < TELLING_CHANGES {
            let own = sample.fingerprint(0);
            self.changes += usize::from(std::mem::replace(&mut self.last_sample, own) != own);
        }
        if let Some(&file) = self.checkpoints.get(&self.seen)
            && self.likest.is_none_or(|likest| file.samples > likest.samples)
        {
            self.likest = Some(file);
            self.has_parted_from_likest = false;
        }
        self.has_parted_from_likest |=
            self.likest.is_some_and(|file| file.began_with(self.seen) == Some(false));

        let holds_half = |file: &FileProgress| {
            2 * self.seen.samples >= file.samples && file.began_with(self.seen) == Some(true)
        };
        if self.changes == TELLING_CHANGES
            && self.candidates.iter().rev().take(MOST_SEARCHED).any(holds_half)
        {
            self.shared = Some(self.seen);
        }
    }

    /// `ended` is all of the file, if its end came before the longest candidate's.
    fn finding(self, ended: Option<FileProgress>) -> Finding {
        // A short file may be the start of a longer one, of which this has kept more than that.
        let shares_more = |resume: &Resume| {
            self.shared.is_some_and(|shared| shared.samples > resume.taken.samples + 1)
        };
        if let Some(resume) = self.found.filter(|resume| !shares_more(resume)) {
            return Finding::Known(resume);
        }
        if self.candidates.iter().all(|file| file.first.is_none()) {
            return Finding::New;
        }
        let is_shorter = self.likest.is_some_and(|file| file.samples > self.seen.samples);
        Finding::Partly(Overlap {
            own: ended,
            is_earlier_copy: is_shorter && !self.has_parted_from_likest,
            taken: self.shared,
        })
    }
}
