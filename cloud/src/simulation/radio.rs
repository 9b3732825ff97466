//! A device that sends frames with a counter, and never hears back.

use sidewire_model::{
    Bits, FrameOptions,
    frame::{Frame, Layout, Packer, Sample, Stamp},
};

use super::bundles::BUNDLES;
use crate::store::Arrival;

pub(super) const RADIO: &str = "radio";

pub(super) struct Radio {
    packer: Packer,
    boots: u64,
    /// The number of the bundle that it encodes with.
    pub(super) bundle: usize,
}

/// The model's names of the frame's samples.
pub(super) fn names(frame: &Arrival) -> Vec<u8> {
    let samples = Frame::read(&frame.bytes, frame.time).map(|frame| frame.samples);
    samples.unwrap_or_default().iter().map(|sample| sample.code[0]).collect()
}

impl Radio {
    /// The repeats are shorter than the codes, and still hold a sample's name.
    pub(super) fn start(boots: u64, bundle: usize) -> Self {
        let mut options = FrameOptions::default().with_size(20);
        options.repeat = Some(2);
        let manifest = BUNDLES[bundle].manifest();
        let layout = Layout::new(options, Bits::default(), manifest.quantiser.whole(), Stamp::Age);
        Self { packer: Packer::new(layout.unwrap(), manifest.encoder(), boots, 0), boots, bundle }
    }

    /// It loses its counter and the samples that wait.
    pub(super) fn reboot(&mut self, bundle: usize) {
        *self = Self::start(self.boots + 1, bundle);
    }

    /// Returns the frames that the sample fills.
    pub(super) fn take(&mut self, code: Vec<u8>, time: i64) -> Vec<Arrival> {
        self.packer.push(Sample { time, key: String::new(), suspect: None, code });
        let full = std::iter::from_fn(|| self.packer.is_full().then(|| self.packer.take(time))?);
        full.map(|frame| Arrival { device: RADIO.into(), bytes: frame.bytes, time, is_timed: true })
            .collect()
    }
}
