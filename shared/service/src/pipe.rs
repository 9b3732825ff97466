//! Reads a pipe so that a program can stop without losing what it has taken from it.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
    io::Errno,
};
use sidewire_data::{Error, InputOptions, Pcm, Reader, limits::RECORD_BYTES};
use tokio_util::sync::CancellationToken;

/// How often a silent pipe looks for the request to stop.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// How long a stop waits for the end of a line whose start has been read.
const LINE_WAIT: Duration = Duration::from_secs(1);
/// The most that is taken from the pipe at once, and so has to be stored before a stop.
const CHUNK_BYTES: usize = 16 << 10;

/// Opens an input. Once `stop` is cancelled, a pipe ends after the last line that has been read
/// from it, and its other lines stay in it for the next reader.
pub fn open_input(
    path: &Path,
    options: &InputOptions,
    stop: &CancellationToken,
) -> sidewire_data::Result<Reader> {
    if !Reader::is_pipe(path) || path.extension().is_some_and(|ending| ending == "gz") {
        return Reader::open_with(path, options);
    }
    Reader::open_stream(path, WholeUnits::new(open_pipe(path)?, Unit::Line, stop.clone()), options)
}

/// As [`open_input`], for raw PCM.
pub fn open_pcm(
    path: &Path,
    pcm: Pcm,
    options: &InputOptions,
    stop: &CancellationToken,
) -> sidewire_data::Result<Reader> {
    let file = open_pipe(path)?;
    Ok(if Reader::is_pipe(path) {
        Reader::open_pcm(path, WholeUnits::new(file, Unit::Byte, stop.clone()), pcm, options)
    } else {
        Reader::open_pcm(path, file, pcm, options)
    })
}

fn open_pipe(path: &Path) -> sidewire_data::Result<File> {
    let pipe = if path == Path::new("-") {
        // Without the standard library's buffer, which would read ahead.
        io::stdin().as_fd().try_clone_to_owned()
    } else {
        // A blocking open would wait for a FIFO's first writer, and could not be stopped.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)
    };
    pipe.map(File::from).map_err(|error| Error::new(path.display(), error))
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Line,
    Byte,
}

/// A pipe that hands out a unit only once its end has arrived.
struct WholeUnits {
    pipe: File,
    unit: Unit,
    stop: CancellationToken,
    /// What has left the pipe and has not been handed out. The first `ready` bytes are whole units.
    held: Vec<u8>,
    ready: usize,
    /// When the wait for the last line's end is over, once a stop has been seen.
    deadline: Option<Instant>,
    ended: bool,
}

impl WholeUnits {
    fn new(pipe: File, unit: Unit, stop: CancellationToken) -> Self {
        Self { pipe, unit, stop, held: Vec::new(), ready: 0, deadline: None, ended: false }
    }

    /// Waits up to a tick for more. It is called only when no whole line is held.
    fn fill(&mut self) -> io::Result<()> {
        let stopping = self.stop.is_cancelled();
        if stopping {
            let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + LINE_WAIT);
            if self.held.is_empty() || Instant::now() > deadline {
                if !self.held.is_empty() {
                    tracing::warn!("the input's last line has no end yet, and is left out");
                }
                self.ended = true;
                return Ok(());
            }
        }
        match poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&TICK)) {
            Ok(0) | Err(Errno::INTR) => return Ok(()),
            outcome => outcome?,
        };

        // After a stop, a byte at a time, so that nothing of the next line is taken.
        let mut chunk = [0; CHUNK_BYTES];
        let count = match self.pipe.read(&mut chunk[..if stopping { 1 } else { CHUNK_BYTES }]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            outcome => outcome?,
        };
        let chunk = &chunk[..count];
        if let Some(ending) = chunk.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
            // In UTF-16, a zero byte completes the line ending.
            let zero = usize::from(chunk.get(ending + 1) == Some(&0));
            self.ready = self.held.len() + ending + 1 + zero;
        }
        self.held.extend(chunk);
        self.ended = count == 0;
        // The parser refuses a line that is too long.
        if self.ended || self.unit == Unit::Byte || self.held.len() > RECORD_BYTES {
            self.ready = self.held.len();
        }
        Ok(())
    }
}

impl Read for WholeUnits {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready == 0 && !self.ended {
            self.fill()?;
        }
        let count = self.ready.min(buffer.len());
        buffer[..count].copy_from_slice(&self.held[..count]);
        self.held.drain(..count);
        self.ready -= count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::fd::OwnedFd};

    use super::*;

    #[test]
    fn a_stop_finishes_the_line_that_was_begun_and_leaves_the_next_in_the_pipe() {
        let (mut next_reader, mut writer) = io::pipe().unwrap();
        let stop = CancellationToken::new();
        let pipe = OwnedFd::from(next_reader.try_clone().unwrap());
        let mut lines = WholeUnits::new(pipe.into(), Unit::Line, stop.clone());
        writer.write_all(b"one\ntw").unwrap();
        assert_eq!(lines.read(&mut [0; 16]).unwrap(), 4);

        stop.cancel();
        writer.write_all(b"o\nthree\n").unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(lines).unwrap(), "two\n");
        assert_eq!(io::read_to_string(&mut next_reader).unwrap(), "three\n");
    }
}
