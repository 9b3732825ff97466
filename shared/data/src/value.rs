//! What a cell can hold.

/// Numbers with a shape, in row-major order. NaN marks a missing one.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The numbers.
    pub values: Vec<f32>,
}

/// What a file holds in one cell, before any meaning is given to it.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// Nothing.
    Missing,
    /// A whole number, kept exact because it may be a key.
    Integer(i64),
    /// A number.
    Number(f64),
    /// Text, without the spaces around it.
    Text(Box<str>),
    /// An array of numbers.
    Array(Box<Array>),
    /// A list of strings.
    Items(Box<[String]>),
}

impl Value {
    /// Text with its surrounding spaces removed. Empty text is a missing value.
    pub fn text(text: &str) -> Self {
        // Nearly every cell is bare, and `trim` decodes characters to find that out.
        let ends = [text.as_bytes().first(), text.as_bytes().last()];
        if ends.iter().all(|end| end.is_some_and(u8::is_ascii_graphic)) {
            return Self::Text(text.into());
        }
        match text.trim() {
            "" => Self::Missing,
            text => Self::Text(text.into()),
        }
    }

    /// An array value.
    pub fn array(shape: Vec<usize>, values: Vec<f32>) -> Self {
        Self::Array(Box::new(Array { shape, values }))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 16,
            Self::Array(array) => 4 * array.values.len() + 80,
            Self::Items(items) => items.iter().map(|item| item.len() + 40).sum(),
            _ => 0,
        }
    }
}
