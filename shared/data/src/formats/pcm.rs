//! Raw PCM, as a recorder writes it to a pipe. Each clip is a record of one column.

use std::{
    io::{BufReader, Read},
    sync::Arc,
};

use super::Opened;
use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    record::Record,
    sound::ClipShape,
    value::Value,
};

/// How a sample of raw PCM is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum PcmFormat {
    /// Unsigned, 8 bits
    #[value(name = "u8")]
    U8,
    /// Signed, 16 bits, little-endian
    #[value(name = "s16le", alias = "S16_LE")]
    S16,
    /// Signed, 24 bits in 3 bytes, little-endian
    #[value(name = "s24le", alias = "S24_3LE")]
    S24,
    /// Signed, 32 bits, little-endian
    #[value(name = "s32le", alias = "S32_LE")]
    S32,
    /// Floating point, 32 bits, little-endian
    #[value(name = "f32le", alias = "FLOAT_LE")]
    F32,
}

impl PcmFormat {
    fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::S16 => 2,
            Self::S24 => 3,
            Self::S32 | Self::F32 => 4,
        }
    }

    /// From -1 to 1.
    fn read(self, sample: &[u8]) -> f32 {
        let mut word = [0; 4];
        word[4 - sample.len()..].copy_from_slice(sample);
        match self {
            Self::F32 => f32::from_le_bytes(word),
            Self::U8 => (f32::from(sample[0]) - 128.0) / 128.0,
            _ => i32::from_le_bytes(word) as f32 / -(i32::MIN as f32),
        }
    }
}

/// A stream of raw PCM, and how to cut it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pcm {
    /// How a sample is written.
    pub format: PcmFormat,
    /// Samples a second, in each channel.
    pub rate: u32,
    /// Interleaved channels, whose mean is taken.
    pub channels: usize,
    /// The stream's samples from the start of one clip to the start of the next. `None` is a clip.
    pub hop: Option<usize>,
    column: String,
    shape: ClipShape,
}

impl Pcm {
    /// One channel at the rate of `shape`, cut into clips for `column` that do not overlap.
    pub fn new(format: PcmFormat, column: &str, shape: ClipShape) -> Self {
        Self { format, rate: shape.rate, channels: 1, hop: None, column: column.to_owned(), shape }
    }
}

struct Clips {
    bytes: BufReader<Box<dyn Read + Send>>,
    pcm: Pcm,
    context: Arc<FileContext>,
    /// The latest samples, of which there are at most a clip's.
    held: Vec<f32>,
    /// The clips given so far.
    count: u64,
    has_ended: bool,
}

pub(crate) fn open(bytes: Box<dyn Read + Send>, context: FileContext, pcm: Pcm) -> Opened {
    let columns = Columns::new([&pcm.column]);
    let context = FileContext { columns: columns.clone(), pcm_rate: Some(pcm.rate), ..context };
    let clips = Clips {
        bytes: BufReader::new(bytes),
        pcm,
        context: Arc::new(context),
        held: Vec::new(),
        count: 0,
        has_ended: false,
    };
    Opened::new(Some(columns), clips)
}

impl Clips {
    fn cut(&mut self) -> Result<Option<Record>> {
        let Pcm { format, rate, channels, hop, shape, .. } = self.pcm;
        let name = &self.context.name;
        let length = shape.length_at(rate);
        let wanted = if self.count == 0 { length } else { hop.unwrap_or(length) };
        let frame_bytes = channels * format.bytes();

        let mut bytes = Vec::new();
        let mut part = (&mut self.bytes).take((wanted * frame_bytes) as u64);
        part.read_to_end(&mut bytes).map_err(|error| Error::fatal(name, error))?;
        let has_header = [b"RIFF", b"fLaC", b"OggS"].iter().any(|magic| bytes.starts_with(*magic));
        if self.count == 0 && has_header {
            let error =
                Error::fatal(name, "it starts with a sound file's header, and is not raw PCM");
            return Err(error.advise("Give the recorder `-t raw`"));
        }
        if bytes.len() < wanted * frame_bytes {
            if !bytes.is_empty() {
                let seconds = (bytes.len() / frame_bytes) as f64 / f64::from(rate);
                tracing::warn!("{name}: the last {seconds:.3} s fill no clip, and are left out");
            }
            return Ok(None);
        }

        let mean = |frame: &[u8]| {
            let samples = frame.chunks(format.bytes()).map(|sample| format.read(sample));
            samples.sum::<f32>() / channels as f32
        };
        self.held.extend(bytes.chunks(frame_bytes).map(mean));
        self.held.drain(..self.held.len() - length);
        self.count += 1;
        let clip = Value::array(vec![length], self.held.clone());
        Ok(Some(Record::new(&self.context, self.count, vec![clip])))
    }
}

impl Iterator for Clips {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let clip = self.cut().transpose();
        self.has_ended = !matches!(clip, Some(Ok(_)));
        clip
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clips(bytes: Vec<u8>, format: PcmFormat, channels: usize, hop: usize) -> Vec<Vec<f32>> {
        let pcm = Pcm::new(format, "clip", ClipShape::new(100, 2));
        let pcm = Pcm { channels, hop: Some(hop), ..pcm };
        let opened = open(Box::new(std::io::Cursor::new(bytes)), FileContext::default(), pcm);
        let samples = |clip: Record| clip.cell("clip").unwrap().array(&[2]).unwrap().into_owned();
        opened.records.map(Result::unwrap).map(samples).collect()
    }

    #[test]
    fn every_format_gives_the_same_samples() {
        let floats = [0.5f32, -1.0].map(f32::to_le_bytes).concat();
        for (format, bytes) in [
            (PcmFormat::U8, vec![192, 0]),
            (PcmFormat::S16, vec![0, 0x40, 0, 0x80]),
            (PcmFormat::S24, vec![0, 0, 0x40, 0, 0, 0x80]),
            (PcmFormat::S32, vec![0, 0, 0, 0x40, 0, 0, 0, 0x80]),
            (PcmFormat::F32, floats),
        ] {
            assert_eq!(clips(bytes, format, 1, 2), [[0.5, -1.0]], "{format:?}");
        }
    }

    #[test]
    fn channels_are_averaged_and_clips_overlap_or_skip_by_the_hop() {
        let stereo: Vec<u8> = (0..5).flat_map(|frame| [128, 128 + 16 * frame]).collect();
        let starts = |hop| -> Vec<f32> {
            clips(stereo.clone(), PcmFormat::U8, 2, hop).iter().map(|clip| 16.0 * clip[0]).collect()
        };
        assert_eq!(starts(1), [0.0, 1.0, 2.0, 3.0]);
        assert_eq!(starts(2), [0.0, 2.0]);
        assert_eq!(starts(3), [0.0, 3.0]);
    }
}
