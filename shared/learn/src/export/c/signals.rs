//! Writes the front ends of windows and sound as calls to the kernels.

use std::f64::consts::TAU;

use super::{
    constants::Word::{self, Count, Float},
    layers::{BLOCK, Matrix, Writer},
    program::{Buffer, Place, call},
    text::float,
};
use crate::export::{Listener, LogMel, Standardise, Trend, Window, log_mel::LEAST_POWER, window};

/// The expressions that tell a kernel where a window's readings are, and how to standardise them.
struct Readings {
    channels: String,
    shape: String,
}

/// Those of an FFT of `length` numbers.
fn turns(length: usize) -> impl Iterator<Item = [Word; 2]> {
    let angles = (0..length / 2).map(move |at| -TAU * at as f64 / length as f64);
    angles.map(|angle| [Float(angle.cos() as f32), Float(angle.sin() as f32)])
}

/// The macros that `sound.c` reads.
pub(super) fn sound_definitions(log_mel: LogMel) -> Vec<String> {
    let counts = [
        ("MEL_LENGTH", log_mel.length),
        ("MEL_FRAME", log_mel.frame),
        ("MEL_FRAMES", log_mel.frames()),
        ("MEL_BANDS", LogMel::BANDS),
        ("LISTENER_TAPS", Listener::TAPS),
        ("LISTENER_STRIDE", Listener::STRIDE),
    ];
    let numbers = [
        ("MEL_LEAST_POWER", LEAST_POWER),
        ("MEL_LEAST_PEAK", LogMel::least_peak()),
        ("MEL_NATS", LogMel::NATS),
        ("MEL_AT_PEAK", LogMel::PEAK),
        ("MEL_AT_SILENCE", LogMel::SILENCE),
        ("LISTENER_DEVIATION_GAIN", Listener::DEVIATION_GAIN),
        ("LISTENER_CHANGE_GAIN", Listener::CHANGE_GAIN),
    ];
    let counts = counts.map(|(name, count)| format!("{name} {count}"));
    let numbers = numbers.map(|(name, number)| format!("{name} ({})", float(number)));
    counts.into_iter().chain(numbers).collect()
}

/// The size of `struct clip`, in words of four bytes.
pub(super) fn clip_words(log_mel: LogMel) -> usize {
    const COUNT_AND_SURVEY: usize = 7;
    const WAITING_BINS: usize = 2;
    COUNT_AND_SURVEY + log_mel.frame + WAITING_BINS * log_mel.frames() + log_mel.outputs()
}

impl Writer {
    /// `row` has the sample's readings, channel by channel, and a channel's are evenly spaced.
    fn readings(&mut self, scaling: &Standardise, row: &[Place]) -> Readings {
        self.has_window = true;
        let channel = |(number, places): (usize, &[Place])| {
            let stride = places[1].at - places[0].at;
            [
                Count(places[0].at),
                Count(stride),
                Float(scaling.centres[number]),
                Float(scaling.gains[number]),
            ]
        };
        let channels = row.chunks(scaling.run).enumerate().map(channel);
        let shape = [Count(scaling.centres.len()), Count(scaling.run), Float(scaling.reach)];
        let constants = &mut self.constants;
        Readings {
            channels: constants.table("channel", &constants.numbered("channels"), channels),
            shape: constants.table("window_shape", &constants.numbered("shape"), [shape]),
        }
    }

    pub(super) fn window(
        &mut self,
        scaling: &Standardise,
        window: Window,
        row: &[Place],
    ) -> Vec<Place> {
        let Readings { channels, shape } = self.readings(scaling, row);
        let constants = &mut self.constants;
        let program = &mut self.program;
        let out = program.reserve(window.outputs());
        call!(program, "describe_channels", out, "x", &channels, &shape, window::FLOOR);
        let mut next = out.plus(window.channels * window::STATISTICS);

        let taper = window.taper();
        let padded = taper.len();
        let edges = window.band_edges();
        let bands = edges.len() - 1;
        let frames = window.frame_starts().len();
        let spectrum = [
            Count(frames),
            Count(window.frame()),
            Count(padded),
            Count(bands),
            Float(window::LEAST_POWER),
        ];
        let spectrum =
            constants.table("spectrum_shape", &constants.numbered("spectrum"), [spectrum]);
        let taper = constants.floats(&constants.numbered("taper"), &taper);
        let turns = constants.table("turn", &constants.numbered("turns"), turns(padded));
        let edges = constants.counts(&constants.numbered("edges"), edges);
        let scratch = program.reserve(2 * padded);
        call!(
            program,
            "band_powers",
            next,
            "x",
            &channels,
            &shape,
            out,
            &spectrum,
            &taper,
            &turns,
            &edges,
            scratch
        );
        next = next.plus(window.channels * bands);

        if !window.pairs().is_empty() {
            let scratch = program.reserve(2 * window.channels);
            call!(program, "correlate", next, "x", &channels, &shape, out, scratch);
            next = next.plus(window.pairs().len());
        }
        if window.with_course {
            call!(program, "follow_course", next, "x", &channels, &shape, out, window.segments());
        }
        out.onwards(window.outputs())
    }

    pub(super) fn trend(
        &mut self,
        scaling: &Standardise,
        trend: Trend,
        row: &[Place],
    ) -> Vec<Place> {
        let Readings { channels, shape } = self.readings(scaling, row);
        let out = self.program.reserve(trend.outputs());
        call!(self.program, "follow_trend", out, "x", &channels, &shape);
        out.onwards(trend.outputs())
    }

    /// The spectrogram is made as the clip is heard, before any step runs.
    pub(super) fn log_mel(&mut self, log_mel: LogMel) -> Vec<Place> {
        self.log_mel = Some(log_mel);
        let filters = log_mel
            .filters()
            .into_iter()
            .map(|each| [each.centre, each.below, each.above].map(Float));
        self.constants.floats("mel_taper", &log_mel.taper());
        self.constants.table("turn", "mel_turns", turns(log_mel.frame));
        self.constants.table("triangle", "mel_filters", filters);
        Place { buffer: Buffer::Spectrogram, at: 0 }.onwards(log_mel.outputs())
    }

    pub(super) fn listener(&mut self, listener: &Listener, spectrogram: Place) -> Vec<Place> {
        let mut values = spectrogram;
        let mut frames = listener.frames;
        let mut channels = listener.bands;
        for step in &listener.steps {
            let filters = step.bias.len();
            let positions = frames.div_ceil(Listener::STRIDE);
            let Matrix { weights, units } = self.matrix(&step.weights, &step.bias, positions);
            // Each frame's padding is overwritten by the next frame.
            let out = self.program.reserve(positions * filters + BLOCK);
            call!(
                self.program,
                "convolve",
                out,
                filters,
                values,
                frames,
                channels,
                "levels",
                &weights,
                &units
            );
            values = out;
            frames = positions;
            channels = filters;
        }

        let outputs = 2 * channels + Listener::STATISTICS * listener.bands;
        let out = self.program.reserve(outputs);
        call!(self.program, "pool_frames", out, out.plus(channels), values, frames, channels);
        call!(self.program, "describe_bands", out.plus(2 * channels), spectrogram);
        out.onwards(outputs)
    }
}
