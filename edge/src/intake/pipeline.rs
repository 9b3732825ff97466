//! The threads that take samples in: one reads, and one runs f and commits to the spool.

use std::{
    path::Path,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
};

use anyhow::{Result, anyhow};
use sidewire_data::Error;
use sidewire_service::{Unfinished, delivery::Batch};

use super::{
    accept::Acceptor,
    input::{Group, Input, joined},
};
use crate::{
    model::Models,
    options::Options,
    spool::{Backlog, FileProgress, Placement, State},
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

/// An input, and what the spool has taken of it before.
struct Resumed {
    input: Input,
    /// Samples below this one in the file are passed over, unless they have been destroyed.
    taken: u64,
    /// The spool's state at the start.
    state: State,
}

impl Intake {
    /// Accepts samples until the input ends, or the agent is told to stop.
    pub(crate) fn run(&self, path: &Path) -> Result<()> {
        let resumed = self.open(path)?;
        let live = resumed.input.is_live();
        let name = resumed.input.name().to_owned();
        let width = self.models.current().manifest.x.width();
        let limits =
            [SAMPLES_A_GROUP, WAITING_NUMBERS / 4 / width, self.acceptor.commit_bytes() / 64];
        let most = limits.into_iter().min().unwrap_or(0).max(1);
        // A live sample goes at once.
        let size = if live { 1 } else { most };

        let (groups, waiting) = sync_channel(4 * most / size);
        let finished = std::thread::scope(|threads| {
            let reading = std::thread::Builder::new().name("input".into());
            let reader =
                reading.spawn_scoped(threads, move || self.read(resumed, size, &groups))?;
            // After a failure of f, the reader must not go on waiting for a pipe.
            let encoded =
                self.encode(waiting, most, live).inspect_err(|_| self.acceptor.stop.cancel());
            let read = reader.join().map_err(|_| anyhow!("the input thread failed"))?;
            Ok::<_, anyhow::Error>(encoded? & read?)
        })?;
        if !finished {
            return Err(Unfinished(format!("stopped before the end of {name}")).into());
        }
        Ok(())
    }

    /// A file that this spool has met goes on after the samples that it took.
    fn open(&self, path: &Path) -> Result<Resumed> {
        let open = || Input::open(path, &self.options, &self.models.current(), &self.acceptor.stop);
        let mut input = open()?;
        let state = self.acceptor.spool.lock().state().clone();
        if let Some(file) = state.file.filter(|_| !input.is_live() && !self.options.again) {
            let name = input.name().to_owned();
            let taken = file.taken.samples;
            if input.skip_to(file.taken) {
                tracing::info!(
                    "{name}: going on after the {taken} samples that this spool has taken. \
                     --again sends them again"
                );
                let needs_rereading = state.lost_or_destroyed() > state.lost;
                let input = if needs_rereading { open()? } else { input };
                return Ok(Resumed { input, taken, state });
            }
            tracing::warn!(
                "{name}: it does not start with the {taken} samples that this spool last took from \
                 a file, so all of it is sent"
            );
            input = open()?;
        }
        self.acceptor.spool.lock().forget_file();
        Ok(Resumed { input, taken: 0, state })
    }

    /// Sends the input's samples on in groups of `size`. Returns false if it left some in a file.
    fn read(&self, resumed: Resumed, size: usize, groups: &SyncSender<Group>) -> Result<bool> {
        let Resumed { mut input, taken, state } = resumed;
        let mut group: Option<Group> = None;
        let flush = |group: &mut Option<Group>| {
            group
                .take()
                .filter(|group| group.count() > 0)
                .is_none_or(|full| groups.send(full).is_ok())
        };
        while let Some(record) = input.next() {
            let FileProgress { samples, .. } = input.progress();
            let placement = match &record {
                _ if input.is_live() => Placement::Live,
                Ok(_) if samples <= taken => match state.destroyed_seq_of(samples - 1) {
                    Some(seq) => Placement::Reread(seq),
                    None => continue,
                },
                _ => Placement::File(input.progress()),
            };
            let follows =
                |group: &Group| joined(group.placement, group.count(), placement).is_some();
            if !group.as_ref().is_none_or(follows) && !flush(&mut group) {
                return Ok(false);
            }

            let filling = group.get_or_insert_with(|| Group::new(self.models.current(), placement));
            if let Err(error) = record.and_then(|record| input.add(&record, filling)) {
                if !input.is_live() {
                    flush(&mut group);
                    return Err(error.into());
                }
                tracing::warn!("skipped {error}");
                self.acceptor.metrics.skipped.inc();
            }
            if filling.count() >= size && !flush(&mut group) {
                return Ok(false);
            }
        }
        if !input.is_live() && input.progress().samples == 0 {
            return Err(
                Error::no_samples(input.name(), self.models.current().manifest.window).into()
            );
        }
        Ok(flush(&mut group))
    }

    /// Whatever has arrived during one commit goes into the next. Returns false if it was stopped
    /// before the last group.
    fn encode(&self, waiting: Receiver<Group>, most: usize, live: bool) -> Result<bool> {
        let mut groups = Groups { waiting, unused: Vec::new(), live };
        while let Some(first) = groups.wait() {
            let model = Arc::clone(&first.model);
            let first = groups.fill(first, most);
            let mut placement = first.placement;
            let mut commit = first.encode()?;
            while self.has_room(&commit)
                && let Some(group) = groups.more()
            {
                let group = groups.fill(group, most);
                let both = joined(placement, commit.count(), group.placement);
                let Some(both) = both.filter(|_| Arc::ptr_eq(&group.model, &model)) else {
                    groups.put_back(group);
                    break;
                };
                placement = both;
                commit.append(Batch { first_seq: commit.seqs().end, ..group.encode()? });
            }
            if !self.acceptor.accept(commit, model, placement) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has_room(&self, commit: &Batch) -> bool {
        let bytes =
            commit.codes.bytes.len() + commit.count() + commit.key_bytes() + 2 * commit.keys.len();
        commit.count() < SAMPLES_A_COMMIT && bytes < self.acceptor.commit_bytes()
    }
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
        while group.count() < most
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
