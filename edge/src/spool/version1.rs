//! The state as format version 1 wrote it. Its commits need no change.

use serde::Deserialize;
use sidewire_service::delivery::Origin;

use super::{
    progress::{FileProgress, Prefix},
    sealed::unseal,
    state::{InputFile, Lineage, State},
};

#[derive(Deserialize)]
struct OldFile {
    first_seq: u64,
    samples: u64,
    fingerprint: u64,
}

#[derive(Deserialize)]
struct OldState {
    device: String,
    epoch: u64,
    /// The samples from here up to `high` had not been acknowledged.
    released: u64,
    high: u64,
    file: Option<OldFile>,
    bytes: u64,
    oldest: Option<i64>,
    dropped: u64,
    lost: u64,
}

fn upgrade(old: OldState) -> State {
    let mut state = State::new(&old.device, old.epoch);
    state.revision = old.high + old.released;
    state.next_seq = old.high;
    state.sending = true;
    if old.released < old.high {
        // The commits have the origins, and `State::resume` takes them from there.
        let unknown = Lineage { epoch: old.epoch, origin: Origin::from_numbers(0, 0) };
        state.waiting.insert(old.released..old.high, unknown);
    }
    state.file = old.file.map(|OldFile { first_seq, samples, fingerprint }| InputFile {
        taken: FileProgress::of_version_1(Prefix { samples, fingerprint }),
        first_sample: 0,
        first_seq,
    });
    State { bytes: old.bytes, oldest: old.oldest, dropped: old.dropped, lost: old.lost, ..state }
}

/// A state of either format version, or `None` if the line is damaged.
pub(super) fn unseal_state(line: &str) -> Option<State> {
    unseal(line).or_else(|| unseal(line).map(upgrade))
}
