//! The shared store, in Valkey or Redis. Every key starts with `{NAME}:`, so a Cluster keeps
//! them in one slot, as the scripts need.
//!
//! | Key | Type | Holds |
//! |---|---|---|
//! | `format` | string | the format version |
//! | `history` | string | a random name for this store, which cursors hold |
//! | `results` | stream | one entry a result |
//! | `sources` | hash | for each `EPOCH DEVICE`, its next number and last entry |
//! | `ledgers` | hash | for each `EPOCH DEVICE`, its ledger |
//! | `awaited` | set | each `BUNDLE ENCODER` whose samples were rejected for want of it |
//! | `awaiting:BUNDLE ENCODER` | sorted set | those samples' entries, scored by time |
//! | `replaced` | sorted set | the entries that were deleted for a later answer, scored by time |
//! | `unindexed` | string | after an upgrade, the entry up to which `awaiting` is complete |
//! | `labels`, `raw_samples` | hash | the samples that are kept, by place |
//! | `labels:places`, `raw_samples:places` | sorted set | those places |
//! | `side:KEY` | sorted set | `TIME JSON`, scored by time |
//! | `side-version`, `side-changes` | number, list | the rows written, and the latest keys |

mod connection;
mod entry;
mod frames;
mod kept;
mod side;
mod store;

pub(super) use connection::Server;
pub(super) use store::Redis;
