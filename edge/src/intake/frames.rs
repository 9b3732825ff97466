//! `--print-frames`: lines for a modem, which `POST /v1/frames` takes as they are.

use std::{
    collections::VecDeque,
    io::{self, Write},
    path::Path,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, sync_channel},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use sidewire_data::{Reader, Time};
use sidewire_model::{
    EncoderId,
    frame::{Layout, Packed, Packer, Sample},
};
use sidewire_service::BadInput;
use tokio_util::sync::CancellationToken;

use super::direct::encode_each;
use crate::{decisions::frame_samples, model::Model, options::Options};

/// Samples that wait for a slow reader of the frames, at most.
const WAITING_SAMPLES: usize = 1024;

struct Reading {
    sample: Sample,
    at: Instant,
}

struct FramePrinter<'a> {
    device: &'a str,
    layout: Layout,
    encoder: EncoderId,
    boot: Option<u64>,
    linger: Option<Duration>,
    /// A file with its own times is replayed: no time passes but theirs.
    is_replay: bool,
    /// From the first sample on.
    packer: Option<Packer>,
    /// When each waiting sample was read, oldest first.
    read_at: VecDeque<Instant>,
    /// The last sample's time, and when it was read.
    clock: (i64, Instant),
    frames: u64,
    samples: u64,
    bytes: usize,
}

/// Prints every sample that it has read, however the input ends.
pub(crate) fn print_frames(
    path: &Path,
    options: &Options,
    model: &Arc<Model>,
    stop: &CancellationToken,
) -> Result<()> {
    let bits = model.manifest.quantiser.bits;
    let printer = FramePrinter {
        device: options.device.as_deref().unwrap_or_default(),
        layout: Layout::new(options.frames, bits, model.rung, options.frames.stamp())?,
        encoder: model.manifest.encoder(),
        boot: options.frame_boot,
        linger: Some(options.linger).filter(|linger| !linger.is_zero()),
        is_replay: options.key_columns().time.is_some() && !Reader::is_pipe(path),
        packer: None,
        read_at: VecDeque::new(),
        clock: (0, Instant::now()),
        frames: 0,
        samples: 0,
        bytes: 0,
    };
    let (readings, waiting) = sync_channel(WAITING_SAMPLES);
    std::thread::scope(|threads| {
        let reader = threads.spawn(move || {
            encode_each(path, options, model, stop, |batch| {
                let mut each =
                    frame_samples(&batch).map(|sample| Reading { sample, at: Instant::now() });
                Ok(each.try_for_each(|reading| readings.send(reading))?)
            })
        });
        let printed = printer.run(waiting).inspect_err(|_| stop.cancel());
        let read = reader.join().map_err(|_| anyhow!("the input thread failed"))?;
        printed.and(read)
    })
}

impl FramePrinter<'_> {
    fn run(mut self, waiting: Receiver<Reading>) -> Result<()> {
        loop {
            let lingered = self.linger.zip(self.read_at.front()).filter(|_| !self.is_replay);
            let next = match lingered {
                Some((linger, oldest)) => {
                    waiting.recv_timeout(linger.saturating_sub(oldest.elapsed()))
                }
                None => waiting.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            match next {
                Ok(reading) => self.add(reading)?,
                Err(RecvTimeoutError::Timeout) => {
                    self.print_while(|packer| packer.waiting() > 0)?
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.print_while(|packer| packer.waiting() > 0)?;
        tracing::info!(samples = self.samples, frames = self.frames, bytes = self.bytes, "printed");
        Ok(())
    }

    fn add(&mut self, Reading { sample, at }: Reading) -> Result<()> {
        // In a replay, the wait is over by the samples' own times.
        let oldest = self.packer.as_ref().and_then(Packer::oldest_waiting);
        if let (true, Some(oldest), Some(linger)) = (self.is_replay, oldest, self.linger)
            && i128::from(sample.time - oldest) > linger.as_millis() as i128
        {
            self.print_while(|packer| packer.waiting() > 0)?;
        }

        // The same input gives the same frames, so a run that is repeated is stored once.
        let drawn = || twox_hash::XxHash64::oneshot(sample.time as u64, self.device.as_bytes());
        let new = || Packer::new(self.layout, self.encoder, self.boot.unwrap_or_else(drawn), 0);
        let packer = self.packer.get_or_insert_with(new);
        self.clock = (sample.time, at);
        self.read_at.push_back(at);
        packer.push(sample);
        self.print_while(Packer::is_full)
    }

    /// By the samples' clock. It moves in whole seconds, as a frame's age does.
    fn now(&self) -> i64 {
        let (time, read_at) = self.clock;
        if self.is_replay { time } else { time + 1000 * read_at.elapsed().as_secs() as i64 }
    }

    fn print_while(&mut self, is_due: fn(&Packer) -> bool) -> Result<()> {
        loop {
            let now = self.now();
            let due = self.packer.as_mut().filter(|packer| is_due(packer));
            let Some(Packed { bytes, seqs }) = due.and_then(|packer| packer.take(now)) else {
                return Ok(());
            };
            ensure!(
                bytes.len() <= self.layout.size,
                BadInput(format!(
                    "sample {} alone takes {} bytes, with its key, mark and time, but --frame-size is {}. \
                     Without --key, the key is the device's name and costs nothing",
                    seqs.start + 1,
                    bytes.len(),
                    self.layout.size
                ))
            );
            let line = json!({
                "device": self.device,
                "frame": hex::encode(&bytes),
                "time": Time::from_millis(now),
            });
            writeln!(io::stdout(), "{line}")?;
            self.read_at.drain(..seqs.clone().count());
            self.samples = seqs.end;
            self.frames += 1;
            self.bytes += bytes.len();
        }
    }
}
