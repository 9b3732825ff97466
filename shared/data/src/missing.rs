//! Spellings of "no value".

use serde::{Deserialize, Serialize};

const USUAL: [&str; 12] =
    ["", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "?", "-", "\\n"];

/// Whether `text` means "no value" in any file.
pub(crate) fn is_usual(text: &str) -> bool {
    let is_figure = text.as_bytes().last().is_some_and(u8::is_ascii_digit);
    !is_figure && USUAL.iter().any(|spelling| text.eq_ignore_ascii_case(spelling))
}

/// Further values that mean "no value", such as `unavailable` or `-200`. Letter case does not
/// count, nor how a number is spelt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct MissingValues {
    spellings: Vec<String>,
    /// Those of them that are numbers.
    numbers: Vec<f64>,
}

impl MissingValues {
    /// No further values.
    pub const NONE: &'static Self = &Self { spellings: Vec::new(), numbers: Vec::new() };

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub(crate) fn has_text(&self, text: &str) -> bool {
        self.spellings.iter().any(|spelling| text.eq_ignore_ascii_case(spelling))
    }

    pub(crate) fn has_numbers(&self) -> bool {
        !self.numbers.is_empty()
    }

    /// A file may have held the number in 32 bits.
    pub(crate) fn has_number(&self, number: f64) -> bool {
        self.numbers.iter().any(|&missing| number == missing || number == f64::from(missing as f32))
    }
}

impl From<Vec<String>> for MissingValues {
    fn from(spellings: Vec<String>) -> Self {
        let spellings: Vec<String> = spellings.iter().map(|text| text.trim().to_owned()).collect();
        Self { numbers: spellings.iter().filter_map(|text| text.parse().ok()).collect(), spellings }
    }
}

impl From<MissingValues> for Vec<String> {
    fn from(missing: MissingValues) -> Self {
        missing.spellings
    }
}
