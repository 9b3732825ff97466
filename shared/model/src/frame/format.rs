//! A frame's bits, written and read.

use sidewire_data::{Time, limits};

use super::{
    layout::Stamp,
    tag::Tag,
    timing::{PERIODS, Timing},
};
use crate::{
    EncoderId, Suspect,
    packing::{
        BitReader, BitWriter, KeyTable, Malformed, read_marks, read_series, write_marks,
        write_series,
    },
};

pub const MOST_BYTES: usize = 4096;
/// A frame with a counter spans well under half a lap, so that its neighbours can be told.
pub(super) const MOST_COUNTED_SAMPLES: usize = 255;
pub(super) const MOST_SAMPLES: usize = 1024;

const BOOT_BITS: u32 = 3;
const COUNTER_BITS: u32 = 10;
/// A counter starts again after this many samples.
pub const COUNTER_LAP: u64 = 1 << COUNTER_BITS;
/// Epochs and sequence numbers are below 2^53.
const NUMBER_BITS: u32 = 53;

/// The lengths of a code, in bits, that a frame names by their place here.
const LENGTHS: [usize; 7] = [1, 2, 3, 4, 6, 8, 16];
const MOST_CODE_BITS: usize = 32 * limits::K;
const PERIOD_IN_SECONDS: u64 = 126;
const PERIOD_IN_MILLISECONDS: u64 = 127;

/// The order of each field's Golomb code.
mod order {
    pub(super) const LENGTH: u32 = 4;
    pub(super) const SECONDS: u32 = 6;
    pub(super) const MILLISECONDS: u32 = 10;
    pub(super) const COUNT: u32 = 1;
    pub(super) const AGE: u32 = 4;
    pub(super) const CLOCK: u32 = 33;
    pub(super) const LAPS: u32 = 4;
    pub(super) const EXACT_TIME: u32 = 43;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    /// In milliseconds since 1970.
    pub time: i64,
    /// Empty for the device's name.
    pub key: String,
    pub suspect: Option<Suspect>,
    /// With zeros up to a whole byte.
    pub code: Vec<u8>,
}

/// Which samples a frame holds, by its first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Numbering {
    /// The lowest bits of a number that differs from boot to boot, and of the samples since then.
    Counter { boot: u8, counter: u64 },
    /// The sample's own id. Such a frame's times are exact.
    Whole { epoch: u64, seq: u64, provenance: Provenance },
}

/// How an agent took some samples, which tells them from those of a copy of its spool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Provenance {
    /// The random number of that start of the agent, or 0.
    pub boot: u64,
    /// They were read from their file a second time, after damage to the spool.
    pub is_reread: bool,
}

/// A frame that has been read.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub tag: Tag,
    pub numbering: Numbering,
    /// Consecutive, and never empty. The first `repeated` were new in earlier frames, and their codes
    /// have `repeat_bits`. At least one follows them, with `code_bits`.
    pub samples: Vec<Sample>,
    pub repeated: usize,
    pub repeat_bits: usize,
    pub code_bits: usize,
    /// In milliseconds, if the samples are evenly spaced.
    pub period: Option<i64>,
    /// Whether the times are by the sender's clock, and not reckoned from when the frame was sent.
    pub has_clock: bool,
}

/// What a frame is written from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Draft<'a> {
    pub(super) encoder: EncoderId,
    pub(super) epoch: u64,
    pub(super) first_seq: u64,
    pub(super) provenance: Provenance,
    /// As in [`Frame`], but a code may be longer than what is sent of it.
    pub(super) samples: &'a [Sample],
    pub(super) repeated: usize,
    pub(super) repeat_bits: usize,
    pub(super) code_bits: usize,
    pub(super) stamp: Stamp,
    /// When the frame is sent, by the clock of the samples' times.
    pub(super) now: i64,
    /// The frame is filled with zeros up to this many bytes.
    pub(super) least_bytes: usize,
}

/// The three forms of header, shortest first. The first two leave counts to the frame's length.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Repeating,
    Full,
}

/// A draft's bits, in the shortest form that its contents allow.
pub(super) struct Written {
    pub(super) bits: BitWriter,
    /// Whether a reader finds the right counts. Padding can pass for one more short code.
    pub(super) is_unambiguous: bool,
}

fn write_length(bits: &mut BitWriter, length: usize) {
    let place = LENGTHS.iter().position(|&listed| listed == length);
    bits.field(place.unwrap_or(LENGTHS.len()) as u64, 3);
    if place.is_none() {
        bits.golomb(length as u64 - 1, order::LENGTH);
    }
}

fn read_length(bits: &mut BitReader<'_>) -> Result<usize, Malformed> {
    match LENGTHS.get(bits.field(3)? as usize) {
        Some(&length) => Ok(length),
        None => Ok(1 + bits.count(order::LENGTH, MOST_CODE_BITS - 1)?),
    }
}

fn write_period(bits: &mut BitWriter, period: i64) {
    if let Some(place) = PERIODS.iter().position(|&listed| listed == period) {
        bits.field(place as u64, 7);
    } else if period % 1000 == 0 {
        bits.field(PERIOD_IN_SECONDS, 7);
        bits.golomb(period as u64 / 1000, order::SECONDS);
    } else {
        bits.field(PERIOD_IN_MILLISECONDS, 7);
        bits.golomb(period as u64, order::MILLISECONDS);
    }
}

fn read_period(bits: &mut BitReader<'_>) -> Result<i64, Malformed> {
    let millis = match bits.field(7)? {
        PERIOD_IN_SECONDS => bits.golomb(order::SECONDS)?.saturating_mul(1000),
        PERIOD_IN_MILLISECONDS => bits.golomb(order::MILLISECONDS)?,
        place => return Ok(PERIODS[place as usize]),
    };
    i64::try_from(millis).map_err(|_| BAD_TIME)
}

const BAD_TIME: Malformed = Malformed("a time in it is out of range");

/// In the repeating form, the repeats are as many whole frames' worth as the bits hold.
fn implied_repeats(bits: usize, repeat_bits: usize, new: usize) -> usize {
    bits / repeat_bits / new * new
}

impl Draft<'_> {
    fn new_samples(&self) -> usize {
        self.samples.len() - self.repeated
    }

    fn last_time(&self) -> i64 {
        self.samples[self.samples.len() - 1].time
    }

    /// In whole seconds, towards zero.
    fn age(&self) -> i64 {
        (self.now - self.last_time()) / 1000
    }

    fn has_marks(&self) -> bool {
        self.samples.iter().any(|sample| sample.suspect.is_some())
    }

    fn has_keys(&self) -> bool {
        self.samples.iter().any(|sample| !sample.key.is_empty())
    }

    pub(super) fn timing(&self) -> Timing {
        let times: Vec<i64> = self.samples.iter().map(|sample| sample.time).collect();
        Timing::choose(&times, self.stamp == Stamp::Whole)
    }

    pub(super) fn write_shortest(&self, timing: &Timing) -> Written {
        let is_prompt = self.stamp == Stamp::Age && self.age() == 0;
        let is_simple =
            is_prompt && timing.changes.is_none() && !self.has_marks() && !self.has_keys();
        let form = match (is_simple, self.repeated) {
            (false, _) => Form::Full,
            (true, 0) => Form::Plain,
            (true, _) => Form::Repeating,
        };
        let bits = self.write(form, timing);

        let padding = 8 * bits.length().div_ceil(8).max(self.least_bytes) - bits.length();
        let is_unambiguous = match form {
            Form::Plain => padding < self.code_bits,
            Form::Repeating => {
                let left = self.repeated * self.repeat_bits + padding;
                implied_repeats(left, self.repeat_bits, self.new_samples()) == self.repeated
            }
            Form::Full => true,
        };
        Written { bits, is_unambiguous }
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let timing = self.timing();
        let Written { bits, is_unambiguous } = self.write_shortest(&timing);
        let bits = if is_unambiguous { bits } else { self.write(Form::Full, &timing) };
        let mut bytes = bits.into_bytes();
        bytes.resize(bytes.len().max(self.least_bytes), 0);
        bytes
    }

    fn write(&self, form: Form, timing: &Timing) -> BitWriter {
        let mut bits = BitWriter::default();
        bits.field(self.encoder.0 >> 56, 8);
        bits.field(self.epoch, BOOT_BITS);
        bits.field(self.first_seq, COUNTER_BITS);
        write_length(&mut bits, self.code_bits);
        write_period(&mut bits, timing.unit);

        bits.flag(form != Form::Plain);
        if form != Form::Plain {
            bits.flag(form == Form::Full);
            bits.golomb(self.new_samples() as u64 - 1, order::COUNT);
            if form == Form::Full {
                bits.golomb(self.repeated as u64, order::COUNT);
            }
            if self.repeated > 0 {
                write_length(&mut bits, self.repeat_bits);
            }
        }
        if form == Form::Full {
            self.write_stamp(&mut bits);
            self.write_sections(&mut bits, timing);
        }

        for (at, sample) in self.samples.iter().enumerate() {
            let length = if at < self.repeated { self.repeat_bits } else { self.code_bits };
            bits.prefix(&sample.code, length);
        }
        bits
    }

    fn write_stamp(&self, bits: &mut BitWriter) {
        match self.stamp {
            Stamp::Age if self.age() == 0 => bits.field(0, 2),
            Stamp::Age => {
                bits.field(1, 2);
                bits.signed_golomb(self.age(), order::AGE);
            }
            Stamp::Clock => {
                bits.field(2, 2);
                bits.signed_golomb((self.last_time() + 999).div_euclid(1000), order::CLOCK);
            }
            Stamp::Whole => {
                bits.field(3, 2);
                bits.field(self.encoder.0 >> 32, 24);
                bits.field(self.epoch >> BOOT_BITS, NUMBER_BITS - BOOT_BITS);
                bits.golomb(self.first_seq >> COUNTER_BITS, order::LAPS);
                bits.field(self.provenance.boot, 64);
                bits.flag(self.provenance.is_reread);
                bits.signed_golomb(self.last_time(), order::EXACT_TIME);
            }
        }
    }

    fn write_sections(&self, bits: &mut BitWriter, timing: &Timing) {
        bits.flag(timing.changes.is_some());
        if let Some(changes) = &timing.changes {
            write_series(bits, changes);
        }
        bits.flag(self.has_marks());
        if self.has_marks() {
            write_marks(bits, &Vec::from_iter(self.samples.iter().map(|sample| sample.suspect)));
        }
        bits.flag(self.has_keys());
        if self.has_keys() {
            KeyTable::default().write(bits, self.samples.iter().map(|sample| sample.key.as_str()));
        }
    }
}

/// A frame's fields as they are read. It starts as the plain form leaves them.
struct Fields {
    tag: Tag,
    numbering: Numbering,
    code_bits: usize,
    timing: Timing,
    new: usize,
    repeated: usize,
    repeat_bits: usize,
    last_time: i64,
    has_clock: bool,
    /// Each is empty, or has an entry for every sample.
    marks: Vec<Option<Suspect>>,
    keys: Vec<String>,
}

impl Fields {
    fn read(bits: &mut BitReader<'_>, sent_at: i64) -> Result<Self, Malformed> {
        let tag = bits.field(8)?;
        let boot = bits.field(BOOT_BITS)?;
        let counter = bits.field(COUNTER_BITS)?;
        let code_bits = read_length(bits)?;
        let mut fields = Self {
            tag: Tag::Short(tag as u8),
            numbering: Numbering::Counter { boot: boot as u8, counter },
            code_bits,
            timing: Timing { unit: read_period(bits)?, changes: None },
            new: 0,
            repeated: 0,
            repeat_bits: code_bits,
            last_time: sent_at,
            has_clock: false,
            marks: Vec::new(),
            keys: Vec::new(),
        };
        if !bits.flag()? {
            fields.new = bits.left() / code_bits;
            return Ok(fields);
        }

        let is_full = bits.flag()?;
        fields.new = 1 + bits.count(order::COUNT, MOST_SAMPLES - 1)?;
        if !is_full {
            fields.repeat_bits = read_length(bits)?;
            let left = bits.left().saturating_sub(fields.new * code_bits);
            fields.repeated = implied_repeats(left, fields.repeat_bits, fields.new);
            return Ok(fields);
        }

        fields.repeated = bits.count(order::COUNT, MOST_SAMPLES - fields.new)?;
        if fields.repeated > 0 {
            fields.repeat_bits = read_length(bits)?;
        }
        match bits.field(2)? {
            0 => {}
            1 => {
                let age = bits.signed_golomb(order::AGE)?;
                fields.last_time = sent_at.saturating_sub(age.saturating_mul(1000));
            }
            2 => {
                fields.last_time = bits.signed_golomb(order::CLOCK)?.saturating_mul(1000);
                fields.has_clock = true;
            }
            _ => {
                fields.tag = Tag::Long((tag << 24 | bits.field(24)?) as u32);
                let epoch = bits.field(NUMBER_BITS - BOOT_BITS)? << BOOT_BITS | boot;
                let most_laps = (1 << (NUMBER_BITS - COUNTER_BITS)) - 2;
                let seq = (bits.count(order::LAPS, most_laps)? as u64) << COUNTER_BITS | counter;
                let provenance = Provenance { boot: bits.field(64)?, is_reread: bits.flag()? };
                fields.numbering = Numbering::Whole { epoch, seq, provenance };
                fields.last_time = bits.signed_golomb(order::EXACT_TIME)?;
                fields.has_clock = true;
            }
        }
        fields.read_sections(bits)?;
        Ok(fields)
    }

    fn read_sections(&mut self, bits: &mut BitReader<'_>) -> Result<(), Malformed> {
        let count = self.repeated + self.new;
        if bits.flag()? {
            self.timing.changes = Some(read_series(bits, count - 1)?);
        }
        if bits.flag()? {
            self.marks = read_marks(bits, count)?;
        }
        if bits.flag()? {
            self.keys = KeyTable::default().read(bits, count)?;
        }
        Ok(())
    }
}

impl Frame {
    /// Reads a frame that was sent at `sent_at`.
    pub fn read(bytes: &[u8], sent_at: i64) -> Result<Self, Malformed> {
        if bytes.len() > MOST_BYTES {
            return Err(Malformed("it is longer than the limit of 4,096 bytes"));
        }
        let mut bits = BitReader::new(bytes);
        let fields = Fields::read(&mut bits, sent_at)?;
        let Fields { tag, numbering, repeated, repeat_bits, code_bits, has_clock, .. } = fields;
        let count = repeated + fields.new;
        let most = match numbering {
            Numbering::Counter { .. } => MOST_COUNTED_SAMPLES,
            Numbering::Whole { .. } => MOST_SAMPLES,
        };
        if !(1..=most).contains(&count) {
            return Err(Malformed("it holds no sample, or more than a frame may"));
        }
        if repeat_bits > code_bits {
            return Err(Malformed("its repeated codes are longer than its new ones"));
        }

        let times = fields.timing.times(count, fields.last_time).ok_or(BAD_TIME)?;
        let mut keys = fields.keys.into_iter();
        let mut samples = Vec::with_capacity(count);
        for (at, time) in times.into_iter().enumerate() {
            let mut code = Vec::new();
            bits.prefix(if at < repeated { repeat_bits } else { code_bits }, &mut code)?;
            samples.push(Sample {
                time: Time::from_millis(time).ok_or(BAD_TIME)?.millis(),
                key: keys.next().unwrap_or_default(),
                suspect: fields.marks.get(at).copied().flatten(),
                code,
            });
        }
        bits.finish()?;

        let is_even = fields.timing.changes.is_none() && count > 1;
        let period = is_even.then_some(fields.timing.unit);
        Ok(Self { tag, numbering, samples, repeated, repeat_bits, code_bits, period, has_clock })
    }
}
