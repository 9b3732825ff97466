//! The bytes of a file that is still being written.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use crate::{
    intake::{
        logs::stamp_of,
        open_line::{SETTLING, is_open_for_writing},
    },
    spool::Stamp,
};

const POLL: Duration = Duration::from_millis(100);
/// A file that has been rotated away is finished after this long without a change.
const ROTATED_SETTLING: Duration = Duration::from_secs(2);
/// Any other is let go after this long. Taking it up again means reading it from its start.
const IDLE: Duration = Duration::from_secs(3600);
/// How often the processes are searched for one that writes a quiet file.
const WRITER_CHECK: Duration = Duration::from_secs(5);
/// So many of the last bytes that were read must still be there, or the file has been truncated.
const CHECKED_BYTES: usize = 256;

/// Why the bytes ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum End {
    /// Nothing is writing the file, which has this stamp.
    Settled(Stamp),
    /// It was let go at its end, with this stamp.
    Released(Stamp),
    Truncated,
    Stopped {
        with_bytes_unread: bool,
    },
}

/// What the reader of a file and the follower tell each other.
#[derive(Debug, Default)]
pub(super) struct Signals {
    /// All that the file had when it was opened has been read and parsed.
    pub(super) caught_up: AtomicBool,
    /// The file has been rotated away or deleted.
    pub(super) rotated: AtomicBool,
    /// The reader is to end when it next has nothing to read.
    pub(super) released: AtomicBool,
    pub(super) end: OnceLock<End>,
}

/// At the file's end, a read waits for more.
pub(super) struct GrowingFile {
    file: Arc<File>,
    length_at_start: u64,
    offset: u64,
    /// Those just before `offset`.
    last_bytes: Vec<u8>,
    /// When it was last seen to grow. The clock that stamps the file may be another machine's.
    grew_at: Option<Instant>,
    opened_at: Instant,
    writer_seen_at: Option<Instant>,
    signals: Arc<Signals>,
    stop: CancellationToken,
}

impl GrowingFile {
    pub(super) fn new(
        file: Arc<File>,
        signals: Arc<Signals>,
        stop: CancellationToken,
    ) -> io::Result<Self> {
        Ok(Self {
            length_at_start: file.metadata()?.len(),
            file,
            offset: 0,
            last_bytes: Vec::new(),
            grew_at: None,
            opened_at: Instant::now(),
            writer_seen_at: None,
            signals,
            stop,
        })
    }

    /// A truncated file may have grown past `offset` again, so its length does not tell.
    fn is_truncated(&self) -> bool {
        let mut now = vec![0; self.last_bytes.len()];
        let start = self.offset - now.len() as u64;
        self.file.read_exact_at(&mut now, start).is_err() || now != self.last_bytes
    }

    fn advance(&mut self, read: &[u8]) {
        self.offset += read.len() as u64;
        self.last_bytes.extend(&read[read.len().saturating_sub(CHECKED_BYTES)..]);
        self.last_bytes.drain(..self.last_bytes.len().saturating_sub(CHECKED_BYTES));
        if self.offset > self.length_at_start {
            self.grew_at = Some(Instant::now());
        }
    }

    /// `age` is how long ago the file's own time says that it changed.
    fn has_settled(&mut self, age: Option<Duration>) -> bool {
        let quiet = self.grew_at.map_or(age.unwrap_or(self.opened_at.elapsed()), |at| at.elapsed());
        let line_is_open =
            !matches!(self.last_bytes[..], [] | [.., b'\n' | b'\r'] | [.., b'\n', 0]);
        let patience = match self.signals.rotated.load(Relaxed) {
            true => ROTATED_SETTLING,
            false if line_is_open => SETTLING,
            false => return quiet >= IDLE,
        };
        if quiet < patience || self.writer_seen_at.is_some_and(|at| at.elapsed() < WRITER_CHECK) {
            return false;
        }
        self.writer_seen_at = is_open_for_writing(&self.file).then(Instant::now);
        self.writer_seen_at.is_none()
    }
}

impl Read for GrowingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.length_at_start {
            self.signals.caught_up.store(true, Relaxed);
        }
        while self.signals.end.get().is_none() && !buffer.is_empty() {
            // Before the read, so that a stamp never covers bytes that were not read.
            let metadata = self.file.metadata()?;
            let count = self.file.read_at(buffer, self.offset)?;
            let end = if self.is_truncated() {
                End::Truncated
            } else if self.stop.is_cancelled() {
                End::Stopped { with_bytes_unread: count > 0 }
            } else if count > 0 {
                self.advance(&buffer[..count]);
                return Ok(count);
            } else if self.signals.released.load(Relaxed) {
                End::Released(stamp_of(&metadata))
            } else if self.has_settled(metadata.modified()?.elapsed().ok()) {
                End::Settled(stamp_of(&metadata))
            } else {
                std::thread::sleep(POLL);
                continue;
            };
            self.signals.end.set(end).ok();
        }
        Ok(0)
    }
}
