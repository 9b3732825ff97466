//! What a running agent does when its spool is deleted, replaced or overwritten.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use rusqlite::{Connection, config::DbConfig};

use super::{Backlog, Durability, Spool, held_bytes, report_destroyed};
use crate::spool::{
    database::{Checked, FILE},
    directory::read_mark,
    salvage::{self, REPAIRED},
};

/// A copy that has overwritten one file is given this long for the others.
const COPYING: Duration = Duration::from_secs(1);

fn report_set_aside(aside: PathBuf) {
    tracing::error!(
        "another spool was put in this agent's place. It is set aside: to send its samples, run an \
         agent with --spool {}",
        aside.display()
    );
}

impl Spool {
    /// Makes the files at the spool's path this agent's own again, if they are not.
    pub(crate) fn keep_in_place(&mut self) -> Result<()> {
        let path = self.directory.path.clone();
        let kept = if !self.directory.is_in_place() {
            self.write_again(&path)
        } else if self.directory.is_overwritten() {
            self.take_what_is_left(&path)
        } else {
            return Ok(());
        };
        kept.with_context(|| format!("{} was deleted or replaced under the agent", path.display()))
    }

    /// Between two databases on disk, the spool has an empty one in memory.
    fn has_database(&self) -> bool {
        self.database.path().is_some_and(|path| !path.is_empty())
    }

    /// The log is there only after a write, and the directory must be synced with it.
    fn resume_writing(&mut self) -> Result<()> {
        self.directory.settle()?;
        self.save(Durability::Synced);
        self.directory.settle()?;
        self.directory.write_mark(&self.state);
        Ok(())
    }

    /// Writes the spool again from the files that the agent still has open.
    fn write_again(&mut self, path: &Path) -> Result<()> {
        if self.has_database() {
            self.directory.reclaim()?;
            let partial = path.join("partial.db");
            fs::remove_file(&partial).ok();
            self.database.execute("VACUUM INTO ?", [partial.to_string_lossy()])?;
            File::open(&partial)?.sync_all()?;
            if self.directory.has_another_database() {
                report_set_aside(self.directory.set_aside()?);
            }

            // From here on, a start after a crash finishes the job, and so does another call.
            fs::rename(&partial, path.join(REPAIRED))?;
            self.database = Connection::open_in_memory()?;
            fs::remove_file(path.join(FILE)).ok();
        }
        self.database = salvage::open(path)?.database;
        self.resume_writing()?;
        tracing::error!(
            "{} was deleted or replaced under the agent. It is written again, with its {} samples",
            path.display(),
            self.state.depth()
        );
        Ok(())
    }

    /// A plain `cp` writes into the very files that the agent has open. The samples that the copy
    /// also holds are kept, and the others are destroyed.
    fn take_what_is_left(&mut self, path: &Path) -> Result<()> {
        if self.has_database() {
            // What this connection remembers of the log must not reach the new file.
            self.database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            self.database = Connection::open_in_memory()?;
            std::thread::sleep(COPYING);
            let is_own_backup = read_mark(path).is_some_and(|copy| {
                copy.id == self.state.id
                    && copy.epoch == self.state.epoch
                    && copy.revision <= self.state.revision
            });
            if !is_own_backup {
                report_set_aside(self.directory.set_aside()?);
            }
        }
        let Checked { database, held, .. } = salvage::open(path)?;
        self.state.bytes = held_bytes(&database)?;
        self.database = database;
        self.legends.clear();
        tracing::error!("{} was overwritten under the agent", path.display());
        let destroyed = self.state.resume(&held);
        report_destroyed(&self.state, &destroyed);
        self.resume_writing()?;
        Ok(())
    }
}
