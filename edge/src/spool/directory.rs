//! The spool's directory, and the files beside the database.
//!
//! The file `mark` holds a copy of the state, which `--status` reads. SQLite takes a truncated log
//! for an older, sound database, so that copy is also what shows that samples have gone.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use sidewire_service::BadInput;

use super::{database::FILE, sealed::seal, state::State, version1::unseal_state};

const MARK: &str = "mark";
/// Deleting needs room too. This file is given up when the disk is full.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 1 << 20;
/// The files that must stay the ones that the agent opened.
const HELD_OPEN: [&str; 3] = [MARK, FILE, "spool.db-wal"];

pub(super) fn read_mark(directory: &Path) -> Option<State> {
    unseal_state(fs::read_to_string(directory.join(MARK)).ok()?.lines().next()?)
}

/// The state of the spool in `directory`, which an agent may be using.
pub(crate) fn read_state(directory: &Path) -> Result<State, BadInput> {
    // A read can meet a write halfway.
    (0..3)
        .find_map(|_| read_mark(directory))
        .ok_or_else(|| BadInput(format!("{}: there is no readable spool", directory.display())))
}

pub(super) fn give_up_reserve(directory: &Path) {
    fs::remove_file(directory.join(RESERVE)).ok();
}

/// A spool's directory, locked against other agents.
pub(super) struct Directory {
    pub(super) path: PathBuf,
    mark: File,
    /// The inodes of [`HELD_OPEN`], once the database is open.
    inodes: [Option<u64>; 3],
}

fn lock_mark(directory: &Path) -> Result<File> {
    let mark =
        File::options().create(true).write(true).truncate(false).open(directory.join(MARK))?;
    ensure!(mark.try_lock().is_ok(), BadInput("another agent is using it".into()));
    Ok(mark)
}

impl Directory {
    pub(super) fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        let is_spool = [MARK, FILE].iter().any(|name| path.join(name).exists());
        let visible = |entry: fs::DirEntry| {
            let name = entry.file_name();
            name != "lost+found" && !name.as_encoded_bytes().starts_with(b".")
        };
        ensure!(
            is_spool || !fs::read_dir(path)?.flatten().any(visible),
            BadInput("it holds other files. Give --spool a directory of its own".into())
        );
        Ok(Self { path: path.to_owned(), mark: lock_mark(path)?, inodes: [None; 3] })
    }

    fn current_inodes(&self) -> [Option<u64>; 3] {
        HELD_OPEN.map(|name| self.path.join(name).metadata().ok().map(|about| about.ino()))
    }

    /// Syncs the directory, and remembers which files are in it.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        self.inodes = self.current_inodes();
        File::open(&self.path)?.sync_all()?;
        File::open(self.path.join(".."))?.sync_all()
    }

    /// False once the spool has been deleted or replaced under the agent.
    pub(super) fn is_in_place(&self) -> bool {
        self.inodes == self.current_inodes()
    }

    /// Makes the directory and its lock again.
    pub(super) fn reclaim(&mut self) -> Result<()> {
        fs::create_dir_all(&self.path)?;
        self.mark.unlock()?;
        self.mark = lock_mark(&self.path)?;
        Ok(())
    }

    /// Moves the files of whatever spool is here into the subdirectory `name`, if it has a database
    /// other than the agent's.
    pub(super) fn set_aside(&self, name: &str) -> io::Result<Option<PathBuf>> {
        let [_, database, _] = self.current_inodes();
        if database.is_none() || database == self.inodes[1] {
            return Ok(None);
        }
        let aside = self.path.join(name);
        fs::create_dir(&aside)?;
        fs::copy(self.path.join(MARK), aside.join(MARK))?;
        for file in &HELD_OPEN[1..] {
            fs::rename(self.path.join(file), aside.join(file)).ok();
        }
        Ok(Some(aside))
    }

    /// In place and without a sync: the copy may lag, and then it only shows less.
    pub(super) fn write_mark(&self, state: &State) {
        self.mark.write_all_at(format!("{}\n{:64}", seal(state), "").as_bytes(), 0).ok();
    }

    pub(super) fn keep_reserve(&self) -> io::Result<()> {
        let path = self.path.join(RESERVE);
        if path.metadata().is_ok_and(|file| file.len() == RESERVE_BYTES as u64) {
            return Ok(());
        }
        fs::write(&path, vec![0; RESERVE_BYTES]).inspect_err(|_| give_up_reserve(&self.path))
    }
}
