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
use sidewire_data::Time;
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
    /// What the agent last wrote to the mark. It is empty until then, and after a failure.
    written: String,
}

fn lock_mark(directory: &Path) -> Result<File> {
    let mark = File::options()
        .create(true)
        .read(true)
        .write(true)
        .truncate(false)
        .open(directory.join(MARK))?;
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
        Ok(Self {
            path: path.to_owned(),
            mark: lock_mark(path)?,
            inodes: [None; 3],
            written: String::new(),
        })
    }

    fn current_inodes(&self) -> [Option<u64>; 3] {
        HELD_OPEN.map(|name| self.path.join(name).metadata().ok().map(|about| about.ino()))
    }

    /// Syncs the directory, and remembers which files are in it.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        self.inodes = self.current_inodes();
        self.written.clear();
        File::open(&self.path)?.sync_all()?;
        File::open(self.path.join(".."))?.sync_all()
    }

    /// False once the spool has been deleted or replaced under the agent.
    pub(super) fn is_in_place(&self) -> bool {
        self.inodes == self.current_inodes()
    }

    /// Whether another program has written into the spool's files, as `cp` does.
    pub(super) fn is_overwritten(&self) -> bool {
        let mut found = vec![0; self.written.len()];
        self.mark.read_exact_at(&mut found, 0).is_err() || found != self.written.as_bytes()
    }

    /// Makes the directory and its lock again.
    pub(super) fn reclaim(&mut self) -> Result<()> {
        fs::create_dir_all(&self.path)?;
        self.mark.unlock()?;
        self.mark = lock_mark(&self.path)?;
        self.written.clear();
        Ok(())
    }

    /// Whether there is a database here other than the agent's.
    pub(super) fn has_another_database(&self) -> bool {
        let [_, database, _] = self.current_inodes();
        database.is_some() && database != self.inodes[1]
    }

    /// Moves the files of whatever spool is here into a new subdirectory, and returns that.
    pub(super) fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = self.path.join(format!("replaced-{}", Time::now().millis()));
        fs::create_dir(&aside)?;
        fs::copy(self.path.join(MARK), aside.join(MARK))?;
        for file in &HELD_OPEN[1..] {
            fs::rename(self.path.join(file), aside.join(file)).ok();
        }
        Ok(aside)
    }

    /// In place and without a sync: the copy may lag, and then it only shows less.
    pub(super) fn write_mark(&mut self, state: &State) {
        if self.is_overwritten() {
            return;
        }
        self.written = format!("{}\n{:64}", seal(state), "");
        if self.mark.write_all_at(self.written.as_bytes(), 0).is_err() {
            self.written.clear();
        }
    }

    pub(super) fn keep_reserve(&self) -> io::Result<()> {
        let path = self.path.join(RESERVE);
        if path.metadata().is_ok_and(|file| file.len() == RESERVE_BYTES as u64) {
            return Ok(());
        }
        fs::write(&path, vec![0; RESERVE_BYTES]).inspect_err(|_| give_up_reserve(&self.path))
    }
}
