//! Numbers as people write them.

use crate::options::Decimal;

#[derive(Debug, PartialEq)]
pub(crate) enum Reading {
    Number(f64),
    /// Like `1,234`: a thousand, or a little over one.
    Ambiguous,
    Text,
}

/// Whether the point in a column's `1.200` could stand between thousands.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Doubt {
    #[default]
    None,
    /// Beside whole numbers such as `950`. No program writes both `950` and a decimal `1.200`.
    WithTrailingZero,
    /// Between semicolons, as where the decimal mark is a comma.
    Always,
}

impl Doubt {
    pub(crate) fn applies_to(self, text: &str) -> bool {
        match self {
            Self::None => false,
            Self::WithTrailingZero => text.ends_with('0') && could_be_thousands(text),
            Self::Always => could_be_thousands(text),
        }
    }
}

fn could_be_thousands(text: &str) -> bool {
    !text.contains(',') && text.contains('.') && with_mark(text, ',', '.').is_some()
}

/// The longest unit, in characters.
const LONGEST_UNIT: usize = 8;

/// A number with a unit before or after it.
pub(crate) struct Quantity<'a> {
    pub(crate) number: &'a str,
    pub(crate) unit: &'a str,
}

/// Splits text such as `21.4 °C`, `55%` or `$12`.
pub(crate) fn quantity(text: &str) -> Option<Quantity<'_>> {
    let is_numeral =
        |letter: char| letter.is_ascii_digit() || ".,+-\u{2212}' \u{a0}\u{202f}".contains(letter);
    let after_currency = text.trim_start_matches(['$', '€', '£', '¥', '₹']);
    let (number, unit) = match text.len() - after_currency.len() {
        0 => text.split_at(text.find(|letter| !is_numeral(letter))?),
        sign => (after_currency, &text[..sign]),
    };
    // A digit ends a unit such as m3, and is inside an id such as 4f3a.
    let stem = unit.strip_suffix(['2', '3']).unwrap_or(unit);
    let is_unit = unit.chars().count() <= LONGEST_UNIT
        && !stem.contains(|letter: char| letter.is_ascii_digit() || ":_".contains(letter))
        && !["", "/"].contains(&stem);
    let number = number.trim();
    // `12.png` is a file's name.
    let is_whole = number.ends_with(|letter: char| letter.is_ascii_digit());
    (is_unit && is_whole && read(number, None) != Reading::Text)
        .then_some(Quantity { number, unit })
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
    fn units_are_told_from_ids_and_times() {
        let split = |text| quantity(text).map(|Quantity { number, unit }| [number, unit]);
        assert_eq!(split("-21,4 °C"), Some(["-21,4", "°C"]));
        assert_eq!(split("55%"), Some(["55", "%"]));
        assert_eq!(split("12 µg/m3"), Some(["12", "µg/m3"]));
        assert_eq!(split("$1,200.50"), Some(["1,200.50", "$"]));
        for text in ["4f3a", "09:30", "1/2", "oak", "12", "2024-02-13T", "12 High Street North"] {
            assert_eq!(split(text), None, "{text}");
        }
    }

    #[test]
    fn the_decimal_mark_settles_three_digits() {
        assert_eq!(read("1,234", None), Reading::Ambiguous);
        assert_eq!(read("1,234", Some(Decimal::Point)), Reading::Number(1234.0));
        assert_eq!(read("1,234", Some(Decimal::Comma)), Reading::Number(1.234));
        assert_eq!(read("1.234", Some(Decimal::Comma)), Reading::Number(1234.0));
    }
}
