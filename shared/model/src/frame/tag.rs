//! What a frame says of the encoder that made its codes.

use std::fmt;

use crate::EncoderId;

/// The start of an encoder's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tag {
    Short(u8),
    Long(u32),
}

impl Tag {
    pub fn short(encoder: EncoderId) -> Self {
        Self::Short((encoder.0 >> 56) as u8)
    }

    pub fn long(encoder: EncoderId) -> Self {
        Self::Long((encoder.0 >> 32) as u32)
    }

    pub fn fits(self, encoder: EncoderId) -> bool {
        self == Self::short(encoder) || self == Self::long(encoder)
    }

    /// A number that no other tag has.
    pub fn number(self) -> u64 {
        match self {
            Self::Short(bits) => u64::from(bits),
            Self::Long(bits) => 1 << 32 | u64::from(bits),
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short(bits) => write!(f, "{bits:02x}"),
            Self::Long(bits) => write!(f, "{bits:08x}"),
        }
    }
}
