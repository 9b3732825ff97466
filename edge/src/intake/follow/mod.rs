//! `--follow`: reads files as they grow, are rotated and appear.
//!
//! Each file that is being written has a thread. No two read the same rows: a file is compared with
//! the known ones before it is started, and a copy of one that is being read waits for that to end.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::{Scope, ScopedJoinHandle},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow};
use sidewire_data::BadRows;
use tokio_util::sync::CancellationToken;

use super::{
    feed::{Fed, Feed},
    logs::{Inode, Log, LogNames, Standing, check_count},
    open_line::SETTLING,
    resume::{Finding, Overlap, Resume},
};
use crate::spool::{Keeping, KnownFile, SharedSpool, Stamp};

mod growing;
mod opened;

use growing::{End, Signals};
use opened::OpenLog;

/// The files are listed this often, unless that would take more than a fiftieth of the time.
const SCAN: Duration = Duration::from_millis(200);
/// Past this many open files, the one that has gone unchanged the longest is let go.
const MOST_TAILS: usize = 256;
/// A file that cannot be read, or that may be a copy on its way, is given this long to change.
const GRACE: Duration = Duration::from_secs(3);

/// A file that is being read.
struct Tail<'scope> {
    /// The file's id in the spool.
    id: u64,
    /// Its path and stamp when it was started.
    path: PathBuf,
    stamp: Stamp,
    signals: Arc<Signals>,
    thread: ScopedJoinHandle<'scope, Result<Fed>>,
}

/// A file that is not looked at again while it has `stamp`, unless `until` comes first.
struct Resting {
    stamp: Stamp,
    until: Until,
}

enum Until {
    Changed,
    Time(Instant),
    /// The tail of the file with this id has ended.
    TailEnded(u64),
}

struct Follower<'scope, 'env> {
    threads: &'scope Scope<'scope, 'env>,
    feed: &'env Feed<'env>,
    spool: &'env SharedSpool,
    names: LogNames,
    /// Ends the tails.
    stop: CancellationToken,
    /// Rotated files no newer than this were there before the input was first followed.
    history_ends: SystemTime,

    /// A file is in at most one of `tails` and `resting`.
    tails: HashMap<Inode, Tail<'scope>>,
    resting: HashMap<Inode, Resting>,
    /// When each file was first found to be unreadable, or to start as a known one does.
    in_doubt_since: HashMap<Inode, Instant>,
    /// The files that a failure has been logged for.
    reported: HashSet<Inode>,
    /// Files that have been read to their ends, and whose stamps the spool lacks.
    unstamped: Vec<KnownFile>,
    left_rows_unread: bool,
}

/// Runs until the agent is stopped. Returns false if it then left rows unread.
pub(super) fn follow(
    feed: &Feed<'_>,
    spool: &SharedSpool,
    input: &Path,
    known: &[KnownFile],
) -> Result<bool> {
    let names = LogNames::new(input)?;
    let logs = names.list();
    check_count(&logs, input)?;
    if logs.is_empty() {
        tracing::warn!("there is no {} yet. The agent waits for it", input.display());
    }
    let history_ends = history_ends(spool, input, &logs)?;

    std::thread::scope(|threads| {
        let mut follower = Follower {
            threads,
            feed,
            spool,
            names,
            stop: feed.stop.child_token(),
            history_ends,
            tails: HashMap::new(),
            resting: HashMap::new(),
            in_doubt_since: HashMap::new(),
            reported: HashSet::new(),
            unstamped: Vec::new(),
            left_rows_unread: false,
        };
        follower.rest_finished_files(&logs, known);
        let followed = follower.run();
        follower.stop.cancel();
        follower.left_rows_unread |= follower.has_unread_files();
        let ended = follower.reap(|_| true);
        followed.and(ended).map(|()| !follower.left_rows_unread)
    })
}

/// It comes from the files' own times, so the device's clock does not matter.
fn history_ends(spool: &SharedSpool, input: &Path, logs: &[Log]) -> Result<SystemTime> {
    let note = format!("history of {}", std::path::absolute(input)?.display());
    let rotated = logs.iter().filter(|log| log.standing == Standing::Rotated);
    let newest = rotated.map(|log| log.modified).fold(SystemTime::UNIX_EPOCH, SystemTime::max);
    let mut spool = spool.lock();
    match spool.note(&note) {
        Some(noted) => Ok(noted),
        None => spool.set_note(&note, &newest, Keeping::Lasting).map(|()| newest),
    }
}

impl<'scope> Follower<'scope, '_> {
    /// Spares reading the files that the spool has taken to their ends.
    fn rest_finished_files(&mut self, logs: &[Log], known: &[KnownFile]) {
        let by_stamp: HashMap<_, _> = known.iter().map(|file| (file.stamp, file)).collect();
        for log in logs {
            if let Some(&&file) = by_stamp.get(&Some(log.stamp)) {
                self.rest(log.inode, log.stamp, Until::Changed);
                // Stamping it again keeps it among the files that were used last.
                self.unstamped.push(file);
            }
        }
    }

    fn rest(&mut self, inode: Inode, stamp: Stamp, until: Until) {
        self.resting.insert(inode, Resting { stamp, until });
    }

    fn run(&mut self) -> Result<()> {
        while !self.stop.is_cancelled() {
            self.reap(|tail| tail.thread.is_finished())?;
            let started = Instant::now();
            let logs = self.names.list();
            let pause = SCAN.max(50 * started.elapsed());

            self.update_tails(&logs);
            for log in &logs {
                if self.is_due(log) && !self.stop.is_cancelled() {
                    self.look_at(log, &logs).or_else(|error| self.fail(log, error))?;
                    self.reap(|tail| tail.thread.is_finished())?;
                }
            }
            if !self.unstamped.is_empty() {
                self.spool.lock().stamp_files(&mut self.unstamped);
            }
            let resumes = Instant::now() + pause;
            while Instant::now() < resumes && !self.stop.is_cancelled() {
                std::thread::sleep(SCAN);
            }
        }
        Ok(())
    }

    /// Tells each tail what has become of its file, and forgets the files that have gone.
    fn update_tails(&mut self, logs: &[Log]) {
        let by_inode: HashMap<Inode, &Log> = logs.iter().map(|log| (log.inode, log)).collect();
        for (inode, tail) in &self.tails {
            let is_in_place =
                by_inode.get(inode).is_some_and(|log| log.standing == Standing::Named);
            tail.signals.rotated.store(!is_in_place, Relaxed);
        }
        let tailed = logs.iter().filter_map(|log| self.tails.get(&log.inode));
        for tail in tailed.take(self.tails.len().saturating_sub(MOST_TAILS)) {
            tail.signals.released.store(true, Relaxed);
        }
        self.resting.retain(|inode, _| by_inode.contains_key(inode));
        self.in_doubt_since.retain(|inode, _| by_inode.contains_key(inode));
        self.reported.retain(|inode| by_inode.contains_key(inode));
    }

    fn is_due(&self, log: &Log) -> bool {
        let rests = |Resting { stamp, until }: &Resting| {
            *stamp == log.stamp
                && match until {
                    Until::Changed => true,
                    Until::Time(time) => Instant::now() < *time,
                    Until::TailEnded(id) => self.is_being_read(*id),
                }
        };
        !self.tails.contains_key(&log.inode) && !self.resting.get(&log.inode).is_some_and(rests)
    }

    fn is_being_read(&self, id: u64) -> bool {
        self.tails.values().any(|tail| tail.id == id)
    }

    /// Whether the file has been in doubt for long enough.
    fn grace_is_over(&mut self, log: &Log) -> bool {
        self.in_doubt_since.entry(log.inode).or_insert_with(Instant::now).elapsed() >= GRACE
    }

    /// Starts to read the file, or rests it, or leaves it for the next scan.
    fn look_at(&mut self, log: &Log, logs: &[Log]) -> Result<()> {
        self.resting.remove(&log.inode);
        let Some(mut open) = OpenLog::new(log, &self.feed.options.read)? else { return Ok(()) };
        let age = log.modified.elapsed().unwrap_or(Duration::MAX);
        if !open.can_grow() && age < GRACE {
            return Ok(());
        }
        let finding = match open.snapshot(log, self.feed, self.spool) {
            Ok(input) => self.feed.known.compare(input),
            Err(_) if !open.has_two_lines() => Finding::Empty,
            Err(error) => return Err(error),
        };
        if self.stop.is_cancelled() {
            self.left_rows_unread = true;
            return Ok(());
        }

        let is_wanted = self.names.includes(log)
            || log.standing == Standing::Rotated && log.modified > self.history_ends;
        let resume = match finding {
            Finding::Known(Resume { id, .. }) if self.is_being_read(id) => {
                self.rest(log.inode, log.stamp, Until::TailEnded(id));
                return Ok(());
            }
            Finding::Known(resume) => Some(resume),
            Finding::Empty if !open.has_two_lines() => {
                let until =
                    if age < GRACE { Until::Time(Instant::now() + GRACE) } else { Until::Changed };
                self.rest(log.inode, log.stamp, until);
                return Ok(());
            }
            Finding::Partly(Overlap { is_earlier_copy: true, .. })
                if log.standing != Standing::Named =>
            {
                None
            }
            // It may be a known file that is being copied or written again.
            Finding::Empty | Finding::Partly(_) if age < GRACE && !self.grace_is_over(log) => {
                return Ok(());
            }
            _ if !is_wanted => {
                self.report_doubtful(log);
                None
            }
            Finding::Partly(Overlap { own: Some(own), .. })
                if self.feed.is_copied_from(own, &log.path, &self.names.included(logs)) =>
            {
                None
            }
            Finding::Partly(overlap) => Some(overlap.resume(log.path.display())),
            // With rows that are all bad, it is read so that they are reported.
            Finding::Empty | Finding::New => Some(Resume::new_file()),
        };
        self.in_doubt_since.remove(&log.inode);
        match resume {
            Some(resume) => self.start(log, open, resume)?,
            None => self.rest(log.inode, log.stamp, Until::Changed),
        }
        Ok(())
    }

    /// A rotation from a time when the agent was down looks just like another sensor's log.
    fn report_doubtful(&mut self, log: &Log) {
        let is_recent = log.standing == Standing::Doubtful && log.modified > self.history_ends;
        if is_recent && self.reported.insert(log.inode) {
            tracing::warn!(
                "{} is not read. If it is a rotation of {}, give --input a glob that names both",
                log.path.display(),
                log.original.display()
            );
        }
    }

    /// Whether a file that `--input` names has rows, and is neither being read nor at rest.
    fn has_unread_files(&self) -> bool {
        let has_rows = |log: &Log| {
            let open = OpenLog::new(log, &self.feed.options.read);
            matches!(open, Ok(Some(open)) if open.has_two_lines())
        };
        self.names.included(&self.names.list()).iter().any(|log| self.is_due(log) && has_rows(log))
    }

    /// It returns once the rows that the file has now are on their way, so older files go first.
    fn start(&mut self, log: &Log, open: OpenLog, resume: Resume) -> Result<()> {
        match resume.taken.samples {
            0 => tracing::info!("following {}", log.path.display()),
            taken => tracing::info!(
                "following {}, after the {taken} samples that were taken",
                log.path.display()
            ),
        }
        let signals = Arc::new(Signals::default());
        signals.rotated.store(log.standing != Standing::Named, Relaxed);
        let read = {
            let feed = self.feed;
            let signals = Arc::clone(&signals);
            let stop = self.stop.clone();
            move || feed.send(open.input(feed, &signals, &stop)?, resume)
        };
        let thread =
            std::thread::Builder::new().name("tail".into()).spawn_scoped(self.threads, read)?;
        while !signals.caught_up.load(Relaxed) && !thread.is_finished() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.tails.insert(
            log.inode,
            Tail { id: resume.id, path: log.path.clone(), stamp: log.stamp, signals, thread },
        );
        Ok(())
    }

    fn skips_bad_rows(&self) -> bool {
        self.feed.options.read.bad_rows == Some(BadRows::Skip)
    }

    /// A file that cannot be read may be half made. If it stays so, it counts as a bad row does.
    fn fail(&mut self, log: &Log, error: anyhow::Error) -> Result<()> {
        if !self.grace_is_over(log) {
            return Ok(());
        }
        if self.names.includes(log) && !self.skips_bad_rows() {
            return Err(error);
        }
        if self.reported.insert(log.inode) {
            tracing::error!("{error:#}. The file is passed over until it can be read");
            self.feed.metrics.skipped.inc();
        }
        self.rest(log.inode, log.stamp, Until::Time(Instant::now() + SETTLING));
        Ok(())
    }

    /// Waits for the tails that `has_ended` picks, and notes how each ended.
    fn reap(&mut self, has_ended: impl Fn(&Tail<'scope>) -> bool) -> Result<()> {
        let ended: Vec<_> = self.tails.extract_if(|_, tail| has_ended(tail)).collect();
        ended.into_iter().try_for_each(|(inode, tail)| self.note_end(inode, tail))
    }

    fn note_end(&mut self, inode: Inode, tail: Tail<'scope>) -> Result<()> {
        let fed = tail.thread.join().map_err(|_| anyhow!("the thread that read a file failed"))?;
        // A file that cannot grow was read as it was when it was listed.
        let end = tail.signals.end.get().copied().unwrap_or(End::Settled(tail.stamp));
        match (fed, end) {
            (Ok(Fed::Stopped), _) => {
                self.left_rows_unread = true;
                self.stop.cancel();
            }
            // Whatever failed then was cut short, and is read again.
            (_, End::Stopped { with_bytes_unread }) => self.left_rows_unread |= with_bytes_unread,
            (_, End::Truncated) | (Ok(Fed::Changed), _) => {}
            (Ok(Fed::ToTheEnd(taken)), End::Settled(stamp) | End::Released(stamp)) => {
                self.rest(inode, stamp, Until::Changed);
                self.unstamped.retain(|file| file.taken.id != taken.id);
                self.unstamped.extend(
                    self.feed.known.has(taken).then_some(KnownFile { taken, stamp: Some(stamp) }),
                );
            }
            (Ok(Fed::ToAnOpenLine), End::Settled(stamp)) => {
                let name = tail.path.display();
                tracing::warn!(
                    "{name}: its last line lacks cells and an ending, and waits for them"
                );
                self.rest(inode, stamp, Until::Changed);
            }
            (Ok(Fed::ToAnOpenLine), End::Released(stamp)) => {
                self.rest(inode, stamp, Until::Time(Instant::now() + SETTLING));
            }
            (Err(error), End::Settled(stamp) | End::Released(stamp)) if self.skips_bad_rows() => {
                tracing::error!("{error:#}. The rest of the file is passed over");
                self.feed.metrics.skipped.inc();
                self.rest(inode, stamp, Until::Changed);
            }
            (Err(error), _) => return Err(error),
        }
        Ok(())
    }
}
