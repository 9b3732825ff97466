//! The embedded store: one SQLite file, synced at each commit.

mod connection;
mod file;
mod frames;
mod kept;
mod runs;
mod side;
mod store;

pub(super) use file::StoreFile;
pub(super) use store::Sqlite;
