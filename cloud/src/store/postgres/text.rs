//! PostgreSQL's text cannot hold a NUL, and a key or a label can.
//!
//! So a NUL is stored as a character for private use and then a 0, and that character itself is doubled.

use std::borrow::Cow;

const ESCAPE: char = '\u{e000}';

pub(super) fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(['\0', ESCAPE]) {
        return text.into();
    }
    text.replace(ESCAPE, "\u{e000}\u{e000}").replace('\0', "\u{e000}0").into()
}

pub(super) fn unescaped(stored: &str) -> String {
    if !stored.contains(ESCAPE) {
        return stored.to_owned();
    }
    let mut characters = stored.chars();
    let next = || match characters.next()? {
        ESCAPE if characters.next() == Some('0') => Some('\0'),
        other => Some(other),
    };
    std::iter::from_fn(next).collect()
}

/// `name` as an identifier in SQL.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
