//! The spool: accepted samples, on disk until the cloud has stored their results.

mod database;
mod directory;
mod files;
mod legend;
mod progress;
mod salvage;
mod sealed;
mod shared;
mod state;
mod storage;
mod version1;

pub(crate) use directory::read_state;
pub(crate) use files::{Keeping, KnownFile, MOST_FILES, Stamp};
pub(crate) use legend::Legend;
pub(crate) use progress::{FileProgress, OpenLine, Prefix};
pub(crate) use shared::{Inflow, SharedSpool};
pub use state::{Lineage, State};
pub use storage::{Backlog, Durability};
pub(crate) use storage::{Placement, Spool};
