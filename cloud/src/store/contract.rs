//! What every store does.

use std::{ops::Range, sync::Arc, time::Duration};

use sidewire_service::delivery::{Origin, Source};

use super::{
    awaiting::Awaiting,
    kept::{Kept, Shelf},
    ledger::{Admission, Ledger},
    page::{Page, PageQuery, Position},
    run::{Run, StoredResult},
    skim::{Glance, Skimmed},
};
use crate::error::Result;

/// The newest store format that this program reads, and the one that it writes.
pub(super) const FORMAT_VERSION: u32 = 2;
/// The time of a side row that has none. It sorts before every other.
pub(crate) const ALWAYS: i64 = i64::MIN;
/// [`Store::stored`] looks no further back than this many links.
pub(super) const MOST_LINKS: usize = 1 << 16;
/// A frame is held until this many later ones have been.
pub(super) const MOST_HELD: u64 = 100_000;
/// [`Store::held`] gives at most this many.
pub(super) const HELD_A_READ: usize = 256;
/// The reason that format version 1 gave for samples that a bundle can still answer.
pub(super) const VERSION_1_AWAITING: &str =
    "the cloud does not serve the bundle that made this code";

pub(super) fn too_new(version: u32) -> String {
    format!(
        "the store's format version {version} is newer than this program's {FORMAT_VERSION}. \
         Upgrade Sidewire"
    )
}

#[derive(Debug, Clone)]
pub(crate) struct SideRow {
    pub(crate) key: String,
    /// Without a time, the row holds until one with a time does.
    pub(crate) time: Option<i64>,
    /// An object of columns.
    pub(crate) json: String,
}

impl SideRow {
    /// About what it takes, in memory or in a store.
    pub(crate) fn bytes(&self) -> usize {
        64 + self.key.len() + self.json.len()
    }
}

/// The side row that holds from `from` until just before `until`, or the lack of one.
#[derive(Debug, PartialEq)]
pub(crate) struct Found {
    pub(crate) json: Option<String>,
    pub(crate) from: i64,
    /// The greatest time if the key has no later row.
    pub(crate) until: i64,
}

/// A side row that has a time.
#[derive(Debug, PartialEq)]
pub(crate) struct TimedRow {
    pub(crate) time: i64,
    pub(crate) json: String,
}

/// The side rows that are old enough to delete.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SideExpiry {
    /// No sample before this time needs its S any more.
    pub(crate) before: i64,
    /// A sample at that time needs its key's last so many rows, which is at least 1.
    pub(crate) kept: usize,
}

/// The side rows that other processes have written since some version.
pub(crate) struct Changes {
    pub(crate) version: u64,
    /// `None` if any key may have changed.
    pub(crate) keys: Option<Vec<String>>,
}

/// The store at one instant.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    /// Of the last result that has been stored.
    pub(crate) position: Position,
    /// By the clock that stamps results.
    pub(crate) time: i64,
}

/// The results that are old enough to delete.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Expiry {
    /// Every result up to here is, whatever its stamp.
    pub(crate) through: Position,
    /// Up to here, so is one whose stamp is before `stamped_before`.
    pub(crate) by_stamp_through: Position,
    pub(crate) stamped_before: i64,
}

/// A frame, as it came.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Arrival {
    pub(crate) device: Arc<str>,
    pub(crate) bytes: Vec<u8>,
    /// When it was sent, or without `is_timed` when it arrived.
    pub(crate) time: i64,
    pub(crate) is_timed: bool,
}

impl Arrival {
    /// About the bytes that it takes in a store.
    pub(crate) fn stored_bytes(&self) -> usize {
        64 + self.device.len() + self.bytes.len()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HeldFrame {
    pub(crate) id: u64,
    pub(crate) arrival: Arrival,
}

/// A change to a note, which is made only if the note is still `old`.
#[derive(Debug, Clone)]
pub(crate) struct Swap {
    pub(crate) name: String,
    pub(crate) old: Vec<u8>,
    pub(crate) new: Vec<u8>,
}

impl Swap {
    /// About the bytes that it takes in a store.
    pub(super) fn bytes(&self) -> usize {
        32 + self.name.len() + self.new.len()
    }
}

/// One connection. A write has reached the disk when it returns.
pub(crate) trait Store: Send {
    /// Fails if the store cannot take writes. After a failed write, it tries one as large.
    fn probe(&mut self) -> Result<()>;

    /// Prepares for a clean shutdown.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// A later row replaces one with the same key and time.
    fn put_side(&mut self, rows: &[SideRow]) -> Result<()>;

    /// As [`Self::put_side`], for rows that no replica caches. They need not show in [`Self::changes`].
    fn put_uncached(&mut self, rows: &[SideRow]) -> Result<()> {
        self.put_side(rows)
    }

    /// Each key's latest row at or before the time.
    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>>;

    /// The key's last `count` rows with a time before `time`, oldest first.
    fn rows_before(&mut self, key: &str, time: i64, count: usize) -> Result<Vec<TimedRow>>;

    /// What other processes may have written since the version `seen`.
    fn changes(&mut self, seen: Option<u64>) -> Result<Changes>;

    fn ledger(&mut self, source: &Source) -> Result<Ledger>;

    /// Offers each run in turn to [`Ledger::admit`], and stores those that are new. A run and its
    /// ledger are written together or not at all.
    fn append(&mut self, runs: &[Run]) -> Result<Vec<Admission>>;

    /// The source's results in `seqs`, in any order, but for those that have expired or are more
    /// than [`MOST_LINKS`] back. Results link to their source's earlier ones, which spares every
    /// write an index.
    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>>;

    /// Fails for a cursor from another store, or from results that a restore has undone.
    fn page(&mut self, query: &PageQuery) -> Result<Page>;

    /// Shows `see` the next results after `cursor`. It fails as [`Self::page`] does.
    fn skim(&mut self, cursor: &str, see: &mut dyn FnMut(Glance<'_>)) -> Result<Skimmed>;

    /// Their places all differ. Each replaces any sample with its place.
    fn keep(&mut self, shelf: Shelf, samples: &[Kept]) -> Result<()>;

    /// The first [`Shelf::step`] samples whose places are between these two.
    fn kept(&mut self, shelf: Shelf, after: &str, before: &str) -> Result<Vec<Kept>>;

    /// The sample as it is on the shelf of labels, if it is there.
    fn with_label(&mut self, sample: &Kept) -> Result<Option<Kept>> {
        // Between a place's prefix and its extension lie only that place and a few of its neighbours.
        let place = sample.place();
        let around = self.kept(Shelf::Labels, &place[..place.len() - 1], &format!("{place}0"))?;
        Ok(around.into_iter().find(|labelled| labelled.id == sample.id))
    }

    /// Deletes the first [`Shelf::step`] samples before a place, and returns how many. It works on a full store.
    fn expire_kept(&mut self, shelf: Shelf, before: &str) -> Result<usize>;

    /// What made the codes of the [`Awaiting`] samples.
    fn awaited(&mut self) -> Result<Vec<Origin>>;

    /// Some of the samples that await `origin`, or none if none is left.
    fn awaiting(&mut self, origin: Origin) -> Result<Vec<Awaiting>>;

    /// Stores the answers that `answered` now holds as the newest results, in place of the
    /// rejections. Returns false if those have gone, as when another replica was first.
    fn replace(&mut self, answered: &Awaiting) -> Result<bool>;

    /// A small value that the cloud keeps for itself. It is empty until it is written.
    fn note(&mut self, name: &str) -> Result<Vec<u8>>;

    /// Tries each swap in turn, and says of each whether it was made.
    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<Vec<bool>>;

    /// Takes or renews a lease for `term`, or gives it up if that is zero. Returns false if another
    /// holder has it. A store that serves one cloud has no other.
    fn lease(&mut self, _name: &str, _holder: u64, _term: Duration) -> Result<bool> {
        Ok(true)
    }

    /// Keeps frames, each under its tag's number. Returns how many older ones [`MOST_HELD`] pushed out.
    fn hold(&mut self, frames: &[(u64, Arrival)]) -> Result<u64>;

    /// The first frames that are held under `tag`, in the order in which they came.
    fn held(&mut self, tag: u64) -> Result<Vec<HeldFrame>>;

    /// Deletes held frames.
    fn release(&mut self, ids: &[u64]) -> Result<()>;

    fn moment(&mut self) -> Result<Moment>;

    /// Deletes a few expired results after `from`, which is at first the default. Returns where to
    /// go on from, if more may be left. It works on a full store.
    fn expire_results(&mut self, expiry: Expiry, from: Position) -> Result<Option<Position>>;

    /// Deletes a few expired side rows. Start `from` the empty string, and go on from what is
    /// returned. It works on a full store.
    fn expire_side(&mut self, expiry: SideExpiry, from: &str) -> Result<Option<String>>;
}
