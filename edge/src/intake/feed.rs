//! Sends an input's samples on to f, in groups.

use std::{path::Path, sync::mpsc::SyncSender};

use anyhow::Result;
use sidewire_data::{Error, Reader, Record};
use sidewire_service::Unfinished;
use tokio_util::sync::CancellationToken;

use super::{
    group::{Group, Stretch},
    input::Input,
    logs::Log,
    open_line::SETTLING,
    resume::{Finding, KnownFiles, Overlap, Resume, continues},
};
use crate::{
    metrics::Metrics,
    model::Models,
    options::Options,
    spool::{FileProgress, Placement, State},
};

/// How the reading of one input ended.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each input")]
pub(super) enum Fed {
    /// With the samples up to this one.
    ToTheEnd(FileProgress),
    /// Before a last line that may be half written.
    ToAnOpenLine,
    /// The file is no longer the one that was compared with the spool's. Nothing was sent.
    Changed,
    /// The agent is stopping.
    Stopped,
}

pub(super) struct Feed<'a> {
    pub(super) options: &'a Options,
    pub(super) models: &'a Models,
    pub(super) metrics: &'a Metrics,
    pub(super) stop: &'a CancellationToken,
    pub(super) known: KnownFiles,
    /// The spool's state at the start, which says what damage has destroyed.
    pub(super) at_start: State,
    pub(super) groups: SyncSender<Group>,
    /// The samples in a full group. Where the next may be long in coming, it is 1.
    pub(super) group_size: usize,
}

impl Feed<'_> {
    /// Reads a pipe, or what a file has now that the spool has not taken. `others` are read too.
    pub(super) fn read_once(&self, path: &Path, others: &[Log]) -> Result<Fed> {
        let open = || Input::open(path, self.options, &self.models.current(), self.stop);
        let name = path.display();
        let is_sent_whole = Reader::is_pipe(path) || self.options.again;
        let resume = match if is_sent_whole { Finding::New } else { self.known.compare(open()?) } {
            Finding::Known(resume) => {
                tracing::info!(
                    "{name}: going on after the {} samples that this spool has taken. --again sends \
                     them again",
                    resume.taken.samples
                );
                resume
            }
            Finding::Partly(Overlap { own: Some(own), .. })
                if self.is_copied_from(own, path, others) =>
            {
                return Ok(Fed::ToTheEnd(own));
            }
            Finding::Partly(overlap) => overlap.resume(name),
            Finding::Empty | Finding::New => Resume::new_file(),
        };
        self.send(open()?, resume)
    }

    /// Whether one of `others` starts with `own`, which is all of the file at `path`, and has more.
    pub(super) fn is_copied_from(&self, own: FileProgress, path: &Path, others: &[Log]) -> bool {
        let open =
            |log: &Log| Input::open(&log.path, self.options, &self.models.current(), self.stop);
        let mut newest_first = others.iter().rev().filter(|log| log.path != path);
        let longer = newest_first.find(|log| open(log).is_ok_and(|input| continues(input, own)));
        if let Some(longer) = longer {
            let [name, longer] = [path, &longer.path].map(Path::display);
            tracing::info!("{name}: it is passed over, since {longer} holds all of its samples");
        }
        longer.is_some()
    }

    /// Sends each sample after those of `resume`, and those before that damage has destroyed.
    pub(super) fn send(&self, mut input: Input, resume: Resume) -> Result<Fed> {
        input.progress = FileProgress::new(resume.id);
        input.taken_before = resume.taken.samples;
        let mut bad_rows = input.bad_rows();
        let mut group = None;
        loop {
            let is_new = input.progress.samples >= resume.taken.samples;
            let Some(sample) = input.next() else { break };
            let progress = input.progress;
            if progress.samples == resume.taken.samples && progress.whole() != resume.taken {
                return Ok(Fed::Changed);
            }
            let placement = match &sample {
                _ if input.is_live() => Some(Placement::Live),
                _ if is_new => Some(Placement::File(progress)),
                Ok(sample) => {
                    // The times so far decide those in the hour that ends summer time.
                    if self.options.read.zone.is_some() {
                        input.columns.sample_time(sample).ok();
                    }
                    self.at_start
                        .destroyed_seq_of(resume.id, progress.samples - 1)
                        .map(Placement::Reread)
                }
                Err(_) => None,
            };
            let Some(placement) = placement else { continue };

            match sample.and_then(|sample| self.add(&sample, &input, placement, &mut group)) {
                Ok(true) => {}
                Ok(false) => return Ok(Fed::Stopped),
                Err(error) => {
                    bad_rows.pass(error).inspect_err(|_| _ = self.flush(&mut group))?;
                    self.metrics.skipped.inc();
                }
            }
        }
        Ok(match self.flush(&mut group) {
            false => Fed::Stopped,
            true if input.progress.samples < resume.taken.samples => Fed::Changed,
            true if input.holds_a_line => Fed::ToAnOpenLine,
            true => Fed::ToTheEnd(input.progress),
        })
    }

    /// Returns false if nothing takes the groups any more.
    fn add(
        &self,
        sample: &Record,
        input: &Input,
        placement: Placement,
        group: &mut Option<Group>,
    ) -> Result<bool, Error> {
        let one = Stretch { placement, count: 1 };
        if let Some(filling) = group
            && let Some(both) = filling.stretch.joined(one)
        {
            filling.add(sample, &input.columns, both)?;
        } else if self.flush(group) {
            *group = Some(Group::of(sample, &input.columns, self.models.current(), placement)?);
        } else {
            return Ok(false);
        }
        Ok(group.as_ref().is_some_and(|group| group.stretch.count < self.group_size)
            || self.flush(group))
    }

    /// Returns false if nothing takes the groups any more.
    fn flush(&self, group: &mut Option<Group>) -> bool {
        let Some(group) = group.take() else { return true };
        if let Placement::File(taken) = group.stretch.placement {
            self.known.advance(taken);
        }
        self.groups.send(group).is_ok()
    }
}

impl Fed {
    /// Fails unless all of `path` was read.
    pub(super) fn finished(self, path: &Path) -> Result<FileProgress, Unfinished> {
        let name = path.display();
        Err(Unfinished(match self {
            Self::ToTheEnd(progress) => return Ok(progress),
            Self::ToAnOpenLine => format!(
                "the last line of {name} has no ending and may be half written, so it waits. The next \
                 run takes it once it is ended, or once nothing has written the file for {} s",
                SETTLING.as_secs()
            ),
            Self::Changed => format!("{name} was replaced while it was read. Run the agent again"),
            Self::Stopped => format!("stopped before the end of {name}"),
        }))
    }
}
