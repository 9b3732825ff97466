//! The limits on input, shared by every program.

/// Features in a code.
pub const K: usize = 256;
/// Distinct labels.
pub const CLASSES: usize = 4096;
/// Bytes in one record.
pub const RECORD_BYTES: usize = 16 << 20;
/// Bytes in one message on the wire.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// Bytes in a key or a device name.
pub const NAME_BYTES: usize = 1 << 10;
/// Samples a second, in a sound.
pub const SAMPLE_RATES: std::ops::RangeInclusive<u32> = 100..=768_000;
/// Samples in the clip that a bundle hears.
pub const CLIP_SAMPLES: std::ops::RangeInclusive<usize> = 256..=1 << 22;
/// Side rows in a window.
pub const SIDE_WINDOW: usize = 4096;
/// Levels of nesting in JSON.
pub const JSON_DEPTH: usize = 32;
