//! WAV, FLAC and Ogg Vorbis files.

use std::io::{Cursor, ErrorKind};

use symphonia::core::{
    codecs::audio::AudioDecoder,
    errors::Error,
    formats::{FormatReader, TrackType, probe::Hint},
    io::MediaSourceStream,
};

use super::clip::Wave;
use crate::limits::SAMPLE_RATES;

const CUT_SHORT: &str = "the file is cut short";
/// A recorder that writes to a pipe cannot know its length, and claims about 2 GiB or more.
const UNKNOWN_BYTES: u64 = 0x7ff0_0000;

pub(super) struct SoundFile {
    format: Box<dyn FormatReader>,
    decoder: Box<dyn AudioDecoder>,
    track: u32,
    pub(super) rate: u32,
    /// In each channel, if the header says.
    pub(super) promised_samples: Option<u64>,
}

/// An Ogg file has no length in its header. Its last page is marked as the last.
fn ogg_is_whole(mut bytes: &[u8]) -> bool {
    const LAST_PAGE: u8 = 4;
    let mut has_ended = false;
    while let Some((header, rest)) = bytes.split_first_chunk::<27>()
        && header.starts_with(b"OggS")
    {
        let Some((lengths, rest)) = rest.split_at_checked(header[26].into()) else { return false };
        let length: usize = lengths.iter().map(|&length| usize::from(length)).sum();
        let Some(rest) = rest.get(length..) else { return false };
        has_ended = header[5] & LAST_PAGE != 0;
        bytes = rest;
    }
    has_ended
}

fn is_end_of_file(error: &Error) -> bool {
    matches!(error, Error::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}

fn describe(error: Error) -> String {
    match error {
        _ if is_end_of_file(&error) => CUT_SHORT.to_owned(),
        Error::Unsupported(what) => format!("the file is of another kind ({what})"),
        _ => format!("the file is damaged ({error})"),
    }
}

impl SoundFile {
    pub(super) fn open(bytes: Vec<u8>) -> Result<Self, String> {
        if bytes.is_empty() {
            return Err("the file is empty".to_owned());
        }
        if bytes.starts_with(b"OggS") && !ogg_is_whole(&bytes) {
            return Err(CUT_SHORT.to_owned());
        }
        let source = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
        let probe = symphonia::default::get_probe();
        let format = probe.probe(&Hint::new(), source, Default::default(), Default::default());
        let format = format.map_err(describe)?;

        let no_sound = "the file has no track of sound";
        let track = format.default_track(TrackType::Audio).ok_or(no_sound)?;
        let codec = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or(no_sound)?;
        let rate = codec.sample_rate.unwrap_or(0);
        if !SAMPLE_RATES.contains(&rate) {
            return Err(format!("its rate is {rate} Hz, outside the limit of {SAMPLE_RATES:?}"));
        }
        let channels = codec.channels.as_ref().map_or(1, |channels| channels.count()) as u64;
        let frame_bytes = channels * u64::from(codec.bits_per_sample.unwrap_or(16)).div_ceil(8);
        let is_known = |samples: &u64| samples.saturating_mul(frame_bytes) < UNKNOWN_BYTES;
        let codecs = symphonia::default::get_codecs();
        Ok(Self {
            decoder: codecs.make_audio_decoder(codec, &Default::default()).map_err(describe)?,
            track: track.id,
            rate,
            promised_samples: track.num_frames.filter(is_known),
            format,
        })
    }

    /// The mean of the channels, which may take at most `memory_limit` bytes.
    pub(super) fn decode(mut self, memory_limit: u64) -> Result<Wave, String> {
        let mut samples = Vec::new();
        let mut interleaved: Vec<f32> = Vec::new();
        loop {
            let packet = match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id == self.track => packet,
                Ok(Some(_)) => continue,
                Ok(None) => break,
                Err(error) if is_end_of_file(&error) => break,
                Err(error) => return Err(describe(error)),
            };
            let decoded = self.decoder.decode(&packet).map_err(describe)?;
            decoded.copy_to_vec_interleaved(&mut interleaved);
            let channels = decoded.num_planes().max(1);
            let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
            samples.extend(interleaved.chunks(channels).map(mean));
            if size_of_val(&samples[..]) as u64 > memory_limit {
                return Err("it unpacks to more than --memory-limit".to_owned());
            }
        }

        let cause = match samples[..] {
            _ if self.promised_samples > Some(samples.len() as u64) => CUT_SHORT,
            [] => "the file is empty: it has a header and no samples",
            _ if samples.iter().any(|sample| !sample.is_finite()) => "a sample is not finite",
            [first, ..] if samples.iter().all(|&sample| sample == first) => "the sound is silent",
            _ => return Ok(Wave { rate: self.rate, samples }),
        };
        Err(cause.to_owned())
    }
}
