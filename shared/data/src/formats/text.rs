//! From bytes to the text that CSV and JSON are parsed from.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub(crate) type Text = BufReader<Box<dyn Read + Send>>;

/// How an input's bytes come.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    AtOnce,
    /// Reading ahead may wait for hours.
    Gradual,
}

/// UTF-8, or UTF-16 that starts with a byte-order mark.
pub(crate) fn decoded(bytes: Box<dyn Read + Send>) -> Text {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    BufReader::with_capacity(
        1 << 16,
        Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes)),
    )
}

/// A file that was truncated under its writer starts with as many NUL bytes as it had before.
pub(super) fn skip_leading_nuls(text: &mut Text) -> io::Result<()> {
    loop {
        let count = text.fill_buf()?.iter().take_while(|&&byte| byte == 0).count();
        if count == 0 {
            return Ok(());
        }
        text.consume(count);
    }
}

/// Tells when a parser has come to a last line that has no ending.
#[derive(Debug, Clone, Default)]
pub(crate) struct OpenLine(Arc<AtomicBool>);

impl OpenLine {
    pub(crate) fn is_reached(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Text that ends with a line feed, and has no long runs of NUL bytes. A power cut or a truncation
/// under a writer can leave gigabytes of those, and the rows after them are sound.
pub(super) struct Lines<R> {
    text: R,
    last_byte: u8,
    ended: bool,
    pub(super) open_line: OpenLine,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(text: R) -> Self {
        Self { text, last_byte: b'\n', ended: false, open_line: OpenLine::default() }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.ended && !buffer.is_empty() {
            let count = self.text.read(buffer)?;
            let Some(&last_byte) = buffer[..count].last() else {
                // A parser asks for more only when it has used up the rest, so any record that it
                // still gives had no ending.
                self.open_line.0.store(self.last_byte != b'\r', Relaxed);
                self.ended = true;
                buffer[0] = b'\n';
                return Ok(1);
            };
            let goes_on_a_run =
                self.last_byte == 0 && buffer[..count].iter().all(|&byte| byte == 0);
            self.last_byte = last_byte;
            if !goes_on_a_run {
                return Ok(count);
            }
        }
        Ok(0)
    }
}
