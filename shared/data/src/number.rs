//! Numbers as people write them.

use crate::Decimal;

#[derive(Debug, PartialEq)]
pub(crate) enum Reading {
    Number(f64),
    /// Like `1,234`: a thousand, or a little over one.
    Ambiguous,
    Text,
}

const MISSING: [&str; 12] =
    ["", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "?", "-", "\\n"];

/// Whether `text` is a usual spelling of "no value".
pub(crate) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|spelling| text.eq_ignore_ascii_case(spelling))
}

pub(crate) fn read(text: &str, decimal: Option<Decimal>) -> Reading {
    if decimal != Some(Decimal::Comma)
        && let Ok(number) = text.parse()
    {
        return Reading::Number(number);
    }
    let text = text.replace('\u{2212}', "-");
    match (with_mark(&text, '.', ','), with_mark(&text, ',', '.'), decimal) {
        (Some(point), Some(comma), None) if point != comma => Reading::Ambiguous,
        (_, Some(number), Some(Decimal::Comma)) | (Some(number), ..) | (_, Some(number), _) => {
            Reading::Number(number)
        }
        (None, None, _) => Reading::Text,
    }
}

/// The decimal mark that `text` proves, if only one reading of it is a number.
pub(crate) fn evidence(text: &str) -> Option<Decimal> {
    match (with_mark(text, '.', ','), with_mark(text, ',', '.')) {
        (Some(_), None) => Some(Decimal::Point),
        (None, Some(_)) => Some(Decimal::Comma),
        _ => None,
    }
}

/// Reads `text` with `mark` before the fraction, and `group` or a space between thousands.
fn with_mark(text: &str, mark: char, group: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let separators = [group, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];
    let mut groups = whole.trim_start_matches(['-', '+']).split(separators);
    let first = groups.next()?;
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if !groups.all(|digits| leads && digits.len() == 3) {
        return None;
    }
    let point = if text.contains(mark) { "." } else { "" };
    format!("{}{point}{fraction}", whole.replace(separators, "")).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clear_spellings_need_no_flag() {
        for (text, value) in [
            ("1,5", 1.5),
            ("0,125", 0.125),
            ("1.234,5", 1234.5),
            ("1,234.5", 1234.5),
            ("1 234", 1234.0),
            ("1,234,567", 1_234_567.0),
            ("\u{2212}3", -3.0),
            ("1,5E-3", 0.0015),
        ] {
            assert_eq!(read(text, None), Reading::Number(value), "{text}");
        }
        assert_eq!(read("1,2,3", None), Reading::Text);
    }

    #[test]
    fn the_decimal_mark_settles_three_digits() {
        assert_eq!(read("1,234", None), Reading::Ambiguous);
        assert_eq!(read("1,234", Some(Decimal::Point)), Reading::Number(1234.0));
        assert_eq!(read("1,234", Some(Decimal::Comma)), Reading::Number(1.234));
        assert_eq!(read("1.234", Some(Decimal::Comma)), Reading::Number(1234.0));
    }
}
