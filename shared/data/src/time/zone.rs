//! Time zones, as users name them and as headers state them.

use std::{fmt, str::FromStr};

use jiff::{
    Timestamp, civil,
    tz::{Offset, TimeZone},
};
use serde::{Deserialize, Serialize};

use super::instant::Time;

/// Each stands for several zones, or for one half of a zone's year.
const ABBREVIATIONS: [&str; 30] = [
    "CET", "CEST", "MEZ", "MESZ", "EET", "EEST", "WET", "WEST", "BST", "IST", "JST", "KST", "MSK",
    "SGT", "HKT", "AEST", "AEDT", "NZST", "NZDT", "AST", "EST", "EDT", "CST", "CDT", "MST", "MDT",
    "PST", "PDT", "HST", "BRT",
];

/// A time zone, with its summer time.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone {
    name: String,
    pub(super) rules: TimeZone,
}

/// What a clock and a calendar on the wall show.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct WallClock {
    /// From 0 up to 24.
    pub hour: f32,
    /// From 0 for Monday. A time without a date has none.
    pub weekday: Option<usize>,
}

impl From<civil::Time> for WallClock {
    fn from(time: civil::Time) -> Self {
        let since_midnight = time.duration_since(civil::Time::midnight());
        Self { hour: since_midnight.as_secs_f32() / 3600.0, weekday: None }
    }
}

impl Zone {
    pub(crate) fn wall_clock(&self, time: Time) -> WallClock {
        let civil =
            self.rules.to_datetime(Timestamp::from_millisecond(time.millis()).unwrap_or_default());
        WallClock {
            weekday: Some(civil.weekday().to_monday_zero_offset() as usize),
            ..civil.time().into()
        }
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self { name: "UTC".to_owned(), rules: TimeZone::UTC }
    }
}

/// The offset that `text` starts with: `+01:00`, `-0500` or `-5`.
fn leading_offset(text: &str) -> Option<Offset> {
    let text = text.trim_start().replace('\u{2212}', "-");
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let unsigned = text.strip_prefix(['+', '-'])?.trim_start();
    let figure =
        unsigned.split(|letter: char| !letter.is_ascii_digit() && !":.".contains(letter)).next()?;
    let compact =
        || if figure.len() > 2 { figure.split_at(figure.len() - 2) } else { (figure, "0") };
    let (hours, minutes) = figure.split_once(':').unwrap_or_else(compact);
    let minutes =
        i32::from(hours.parse::<u8>().ok()?) * 60 + i32::from(minutes.parse::<u8>().ok()?);
    Offset::from_seconds(sign * 60 * minutes).ok()
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let offset = leading_offset(name.trim_start_matches("UTC").trim_start_matches("GMT"));
        let rules = offset.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok());
        let unknown =
            || "expected a name such as Europe/Berlin, or an offset such as -05:00".to_owned();
        Ok(Self { name: name.to_owned(), rules: rules.ok_or_else(unknown)? })
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// What a header's text says of the zone.
#[derive(Debug, Clone)]
pub(crate) enum Stated {
    Exactly(TimeZone),
    /// As `CET` or `local` does.
    Vaguely,
}

pub(crate) fn stated_zone(text: &str) -> Option<Stated> {
    if let Some((_, after)) = text.split_once("GMT").or_else(|| text.split_once("UTC")) {
        let is_signed = after.trim_start().starts_with(['+', '-', '\u{2212}'])
            && after.contains(|letter: char| letter.is_ascii_digit());
        return Some(match leading_offset(after) {
            Some(offset) => Stated::Exactly(TimeZone::fixed(offset)),
            None if is_signed => Stated::Vaguely,
            None => Stated::Exactly(TimeZone::UTC),
        });
    }
    let names = text.split(|letter: char| !letter.is_alphabetic() && !"/_".contains(letter));
    if let Some(rules) =
        names.filter(|name| name.contains('/')).find_map(|name| TimeZone::get(name).ok())
    {
        return Some(Stated::Exactly(rules));
    }
    let has_offset = text
        .split(['(', '[', ' '])
        .any(|word| word.contains(':') && leading_offset(word).is_some());
    let mut words = text.split(|letter: char| !letter.is_alphabetic());
    let is_vague = |word: &str| ABBREVIATIONS.contains(&word) || word.eq_ignore_ascii_case("local");
    (has_offset || words.any(is_vague)).then_some(Stated::Vaguely)
}
