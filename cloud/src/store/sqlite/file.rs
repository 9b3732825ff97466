//! The store's file: its format, its lock, and the disk under it.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::AtomicU64,
};

use anyhow::ensure;
use rusqlite::{Connection, Transaction, params};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use sidewire_service::{BadInput, delivery::Batch};

use crate::{
    error::{Error, Result},
    store::contract::{FORMAT_VERSION, VERSION_1_AWAITING, too_new},
};

/// "SWcl", which marks the file as a cloud store.
const APPLICATION_ID: i32 = 0x5357_636c;

/// Tells a file from another that has taken its path.
#[derive(PartialEq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub(super) fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|about| Self { device: about.dev(), inode: about.ino() })
    }
}

/// What the connections to one store share.
pub(crate) struct StoreFile {
    pub(super) path: PathBuf,
    id: Option<FileId>,
    /// Keeps a second cloud out, whose writes the cache would miss.
    lock: File,
    /// Results and side rows leave this much of the disk free, because deleting needs room too.
    pub(super) margin: u64,
    /// The size of a file that is given up when something else fills the disk.
    pub(super) reserve_bytes: u64,
    /// How often another program has been seen to write, as `sqlite3 .restore` does.
    pub(super) foreign_writes: AtomicU64,
}

/// Brings a store of the format `version`, which is 0 for an empty file, to the newest.
fn upgrade(write: &Transaction<'_>, version: u32) -> anyhow::Result<()> {
    if version < 1 {
        write.execute_batch(include_str!("version1.sql"))?;
        write.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    write.execute_batch(include_str!("version2.sql"))?;
    let mut rejected = write.prepare("SELECT id, samples FROM runs WHERE instr(answers, ?)")?;
    let mut rows = rejected.query([VERSION_1_AWAITING.as_bytes()])?;
    while let Some(row) = rows.next()? {
        let batch = Batch::from_bytes(row.get_ref(1)?.as_blob()?).map_err(anyhow::Error::msg)?;
        let awaiting = params![row.get::<_, i64>(0)?, batch.origin.bundle.0 as i64];
        write.execute("INSERT INTO awaiting VALUES (?, ?, 0)", awaiting)?;
    }
    Ok(write.pragma_update(None, "user_version", FORMAT_VERSION)?)
}

impl StoreFile {
    /// Creates, checks or upgrades the store at `path`.
    pub(crate) fn open(path: &Path) -> Result<Self, BadInput> {
        Self::prepare(path).map_err(|error| BadInput(format!("{}: {error}", path.display())))
    }

    fn prepare(path: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut connection = Connection::open(path)?;
        let number =
            |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
        let empty = number("schema_version")? == 0;
        let version = number("user_version")? as u32;
        let ours = empty || number("application_id")? == APPLICATION_ID;
        ensure!(ours, "it is not a Sidewire cloud store");
        ensure!(version <= FORMAT_VERSION, too_new(version));

        let lock = File::create(path.with_added_extension("lock"))?;
        ensure!(
            lock.try_lock().is_ok(),
            "another cloud is using it. Replicas need --store postgres:// or redis://"
        );
        // One that a killed cloud left. On a full disk, this makes room to start.
        fs::remove_file(path.with_added_extension("reserve")).ok();

        if version < FORMAT_VERSION {
            let write = connection.transaction()?;
            upgrade(&write, version)?;
            write.commit()?;
        }
        connection.execute_batch(include_str!("frames.sql"))?;
        connection.execute_batch(include_str!("kept.sql"))?;
        connection.pragma_update(None, "journal_mode", "WAL")?;

        let disk = fstatvfs(&lock)?;
        let eighth = disk.f_blocks * disk.f_frsize / 8;
        Ok(Self {
            path: path.to_owned(),
            id: FileId::of(path),
            lock,
            margin: eighth.clamp(256 << 10, 64 << 20),
            reserve_bytes: eighth.clamp(256 << 10, 8 << 20),
            foreign_writes: AtomicU64::new(0),
        })
    }

    /// SQLite's write-ahead log, which is beside the file that a link leads to.
    pub(super) fn log_path(&self) -> PathBuf {
        let mut name = self.path.canonicalize().unwrap_or(self.path.clone()).into_os_string();
        name.push("-wal");
        name.into()
    }

    pub(super) fn is_in_place(&self) -> bool {
        FileId::of(&self.path) == self.id
    }

    pub(super) fn free_bytes(&self) -> Result<u64> {
        let disk = fstatvfs(&self.lock).map_err(Error::store)?;
        // Some network file systems report no size at all.
        Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
    }

    /// Makes the reserve if it is absent and the disk has room to spare.
    pub(super) fn keep_reserve(&self) {
        let path = self.path.with_added_extension("reserve");
        let roomy = self.free_bytes().is_ok_and(|free| free > self.margin + 2 * self.reserve_bytes);
        if roomy && let Ok(reserve) = File::create_new(path) {
            fallocate(reserve, FallocateFlags::empty(), 0, self.reserve_bytes).ok();
        }
    }

    pub(super) fn give_up_reserve(&self) {
        fs::remove_file(self.path.with_added_extension("reserve")).ok();
    }
}
