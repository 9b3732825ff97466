use serde::{Deserialize, Serialize};

/// How readings become windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowShape {
    /// Readings in a window.
    pub length: usize,
    /// Readings from the start of one window to the start of the next.
    pub hop: usize,
}
