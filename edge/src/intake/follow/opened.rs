//! One log, open, with the way to read it.

use std::{
    fs::File,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use sidewire_data::{Error, Format, InputOptions, Reader};
use tokio_util::sync::CancellationToken;

use super::growing::{End, GrowingFile, Signals};
use crate::{
    intake::{
        feed::Feed,
        input::Input,
        logs::{Inode, Log},
        open_line::Writer,
    },
    spool::{Keeping, SharedSpool},
};

pub(super) struct OpenLog {
    path: PathBuf,
    /// The same file, whatever is renamed meanwhile.
    file: Arc<File>,
    reading: InputOptions,
}

impl OpenLog {
    /// It is `None` if the file has been moved since it was listed.
    pub(super) fn new(log: &Log, options: &InputOptions) -> Result<Option<Self>> {
        let file = match File::open(&log.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|error| Error::new(log.path.display(), error))?,
        };
        let is_the_same = Inode::of(&file.metadata()?) == log.inode;
        let mut reading = options.clone();
        reading.read.format = options.read.format.or_else(|| Format::by_ending(&log.original));
        Ok(is_the_same.then(|| Self { path: log.path.clone(), file: Arc::new(file), reading }))
    }

    pub(super) fn can_grow(&self) -> bool {
        Reader::can_grow(&self.path, &self.reading)
    }

    /// Its samples, until `signals` or `stop` end them.
    pub(super) fn input(
        &self,
        feed: &Feed<'_>,
        signals: &Arc<Signals>,
        stop: &CancellationToken,
    ) -> Result<Input> {
        let model = feed.models.current();
        if !self.can_grow() {
            let reader = Reader::open_with(&self.path, &self.reading)?;
            return Input::new(reader, feed.options, &model, || Writer::Finished);
        }
        let bytes = GrowingFile::new(Arc::clone(&self.file), Arc::clone(signals), stop.clone())?;
        let signals = Arc::clone(signals);
        let writer = move || match signals.end.get() {
            Some(End::Settled(_)) if signals.rotated.load(Relaxed) => Writer::Finished,
            Some(End::Settled(_)) => Writer::Quiet,
            _ => Writer::Active,
        };
        Input::new(
            Reader::open_stream(&self.path, bytes, &self.reading)?,
            feed.options,
            &model,
            writer,
        )
    }

    /// The samples that it has now.
    ///
    /// A logger does not know that its file was rotated, so the next one may have no header. That
    /// one is then read with the names that the spool has noted for this log.
    pub(super) fn snapshot(
        &mut self,
        log: &Log,
        feed: &Feed<'_>,
        spool: &SharedSpool,
    ) -> Result<Input> {
        let read = |open: &Self| {
            let signals = Arc::new(Signals::default());
            signals.released.store(true, Relaxed);
            open.input(feed, &signals, feed.stop)
        };
        let note = format!("header of {}", log.original.display());
        let noted: Option<Vec<String>> = spool.lock().note(&note);
        match (read(self), noted) {
            (Ok(input), noted) => {
                // The header may have been cut, until a row follows it.
                if input.header() != noted.as_deref() && self.has_two_lines() {
                    spool.lock().set_note(&note, &input.header(), Keeping::WhileRecent).ok();
                }
                Ok(input)
            }
            (Err(error), Some(names)) if self.starts_with_data() => {
                self.reading.columns = names;
                self.reading.data_line = None;
                self.reading.row_names = false;
                read(self).map_err(|_| error)
            }
            (Err(error), _) => Err(error),
        }
    }

    fn first_bytes(&self) -> Vec<u8> {
        use std::os::unix::fs::FileExt;
        let mut bytes = vec![0; 1 << 16];
        let count = self.file.read_at(&mut bytes, 0).unwrap_or(0);
        bytes.truncate(count);
        bytes
    }

    /// Whether there is more than a header, or the start of one.
    pub(super) fn has_two_lines(&self) -> bool {
        !self.can_grow()
            || self
                .first_bytes()
                .split(|byte| b"\r\n".contains(byte))
                .filter(|line| !line.is_empty())
                .nth(1)
                .is_some()
    }

    /// Whether the first line is whole, or may be: a header that is half written has no ending.
    fn starts_with_data(&self) -> bool {
        !self.can_grow() || self.first_bytes().iter().any(|byte| b"\r\n\0".contains(byte))
    }
}
