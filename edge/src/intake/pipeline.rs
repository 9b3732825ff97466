//! The threads that take samples in: one reads, and one runs f and commits to the spool.

use std::{
    path::Path,
    sync::{
        Arc,
        mpsc::{Receiver, sync_channel},
    },
};

use anyhow::{Result, anyhow};
use sidewire_data::{Error, Reader};
use sidewire_service::{BadInput, Unfinished, delivery::Batch};

use super::{
    accept::Acceptor,
    feed::{Fed, Feed},
    follow::follow,
    group::Group,
    logs::{LogNames, check_count},
    resume::KnownFiles,
};
use crate::{
    model::Models,
    options::Options,
    spool::{Backlog, KnownFile},
};

/// The numbers of X that wait for f, at most.
const WAITING_NUMBERS: usize = 1 << 18;
const SAMPLES_A_GROUP: usize = 256;
const SAMPLES_A_COMMIT: usize = 4096;

pub(crate) struct Intake {
    pub(crate) options: Options,
    pub(crate) models: Arc<Models>,
    pub(crate) acceptor: Acceptor,
}

impl Intake {
    /// Accepts samples until the input ends, or the agent is told to stop.
    pub(crate) fn run(&self, path: &Path) -> Result<()> {
        let width = self.models.current().manifest.x.width();
        let limits =
            [SAMPLES_A_GROUP, WAITING_NUMBERS / 4 / width, self.acceptor.commit_bytes() / 64];
        let most = limits.into_iter().min().unwrap_or(0).max(1);
        // A live sample goes at once.
        let live = Reader::is_pipe(path) || self.options.follow;
        let group_size = if live { 1 } else { most };
        let (groups, waiting) = sync_channel(4 * most / group_size);

        let known = self.acceptor.spool.lock().known_files();
        let feed = Feed {
            options: &self.options,
            models: &self.models,
            metrics: &self.acceptor.metrics,
            stop: &self.acceptor.stop,
            known: KnownFiles::new(&known),
            at_start: self.acceptor.spool.lock().state().clone(),
            groups,
            group_size,
        };
        std::thread::scope(|threads| {
            let reading = std::thread::Builder::new().name("input".into());
            let reader = reading.spawn_scoped(threads, move || self.read(&feed, path, &known))?;
            // After a failure of f, the reader must not go on waiting for more.
            let encoded =
                self.encode(waiting, most, live).inspect_err(|_| self.acceptor.stop.cancel());
            let read = reader.join().map_err(|_| anyhow!("the input thread failed"))?;
            match encoded? {
                true => read,
                false => Ok(Fed::Stopped.finished(path).map(drop)?),
            }
        })
    }

    fn read(&self, feed: &Feed<'_>, path: &Path, known: &[KnownFile]) -> Result<()> {
        if Reader::is_pipe(path) {
            feed.read_once(path, &[])?.finished(path)?;
        } else if self.options.follow {
            if path.is_dir() {
                let name = path.display();
                return Err(BadInput(format!(
                    "{name} is a directory. To follow its files, pass a glob such as '{name}/*.csv'"
                ))
                .into());
            }
            if !follow(feed, &self.acceptor.spool, path, known)? {
                Fed::Stopped.finished(path)?;
            }
        } else if LogNames::is_glob(path) {
            read_glob(feed, path)?;
        } else if feed.read_once(path, &[])?.finished(path)?.samples == 0 {
            let window = self.models.current().manifest.window;
            return Err(Error::no_samples(&path.display().to_string(), window).into());
        }
        Ok(())
    }

    /// Whatever has arrived during one commit goes into the next. Returns false if it was stopped
    /// before the last group.
    fn encode(&self, waiting: Receiver<Group>, most: usize, live: bool) -> Result<bool> {
        let mut groups = Groups { waiting, unused: Vec::new(), live };
        while let Some(first) = groups.wait() {
            let model = Arc::clone(&first.model);
            let first = groups.fill(first, most);
            let mut stretch = first.stretch;
            let mut commit = first.encode()?;
            while self.has_room(&commit)
                && let Some(group) = groups.more()
            {
                let group = groups.fill(group, most);
                let both = stretch.joined(group.stretch);
                let Some(both) = both.filter(|_| Arc::ptr_eq(&group.model, &model)) else {
                    groups.put_back(group);
                    break;
                };
                stretch = both;
                commit.append(Batch { first_seq: commit.seqs().end, ..group.encode()? });
            }
            if !self.acceptor.accept(commit, model, stretch.placement) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has_room(&self, commit: &Batch) -> bool {
        let bytes =
            commit.codes.bytes.len() + commit.count() + commit.key_bytes() + 2 * commit.keys.len();
        commit.count() < SAMPLES_A_COMMIT
            && bytes + commit.raw_bytes() < self.acceptor.commit_bytes()
    }
}

/// Reads each file once, the oldest first. A line that waits in one does not hold up the others.
fn read_glob(feed: &Feed<'_>, glob: &Path) -> Result<()> {
    let names = LogNames::new(glob)?;
    let logs = names.included(&names.list());
    check_count(&logs, glob)?;
    if logs.is_empty() {
        return Err(BadInput(format!("no file matches {}", glob.display())).into());
    }
    let mut unfinished: Option<Unfinished> = None;
    for log in logs.iter().filter(|log| log.path.metadata().is_ok_and(|file| file.len() > 0)) {
        let fed = feed.read_once(&log.path, &logs)?;
        unfinished = fed.finished(&log.path).err().or(unfinished);
        if fed == Fed::Stopped {
            break;
        }
    }
    unfinished.map_or(Ok(()), |unfinished| Err(unfinished.into()))
}

/// The groups that wait for f, in order.
struct Groups {
    waiting: Receiver<Group>,
    /// Those that were taken from `waiting` and not used, the next one last.
    unused: Vec<Group>,
    live: bool,
}

impl Groups {
    fn wait(&mut self) -> Option<Group> {
        self.unused.pop().or_else(|| self.waiting.recv().ok())
    }

    /// The next group. A pipe's is not waited for.
    fn more(&mut self) -> Option<Group> {
        if self.live {
            self.unused.pop().or_else(|| self.waiting.try_recv().ok())
        } else {
            self.wait()
        }
    }

    fn put_back(&mut self, group: Group) {
        self.unused.push(group);
    }

    /// Adds the groups that follow on, up to about `most` samples, so that f runs on many at once.
    fn fill(&mut self, mut group: Group, most: usize) -> Group {
        while group.stretch.count < most
            && let Some(later) = self.more()
        {
            if let Some(apart) = group.append(later) {
                self.put_back(apart);
                break;
            }
        }
        group
    }
}
