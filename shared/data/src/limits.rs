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
/// Levels of nesting in JSON.
pub const JSON_DEPTH: usize = 32;
