//! Numbers and users' text, as C source.

use std::fmt::Write;

const LINE: usize = 100;

/// `number` is finite.
pub(super) fn float(number: f32) -> String {
    format!("{number:e}f")
}

/// `text` as a string literal that is also safe in a comment. It has no `*`, `?` or line break, so it cannot end the comment,
/// start another, or make a trigraph.
pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if character.is_alphanumeric() || " !#$%&'()+,-./:;<=>@[]^_{|}~°".contains(character) {
            quoted.push(character);
        } else {
            for byte in character.to_string().bytes() {
                write!(quoted, "\\{byte:03o}").ok();
            }
        }
    }
    quoted + "\""
}

/// `items` with commas between them, on lines that start with `indent`.
pub(super) fn wrapped(items: impl IntoIterator<Item = impl AsRef<str>>, indent: &str) -> String {
    let mut text = String::from(indent);
    let mut line_start = 0;
    for (number, item) in items.into_iter().enumerate() {
        let item = item.as_ref();
        if number > 0 && text.len() - line_start + item.len() + 3 > LINE {
            text += ",\n";
            line_start = text.len();
            text += indent;
        } else if number > 0 {
            text += ", ";
        }
        text += item;
    }
    text
}

/// The elements of an array's initialiser.
pub(super) fn elements(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    wrapped(items, "        ")
}
