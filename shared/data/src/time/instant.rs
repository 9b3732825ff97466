use std::{fmt, str::FromStr};

use jiff::{Timestamp, tz::TimeZone};

use super::spelling::{Spelt, from_number, from_text};

/// An instant, in milliseconds since 1970-01-01 UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// The present, by this machine's clock.
    pub fn now() -> Self {
        Self(Timestamp::now().as_millisecond())
    }

    /// Returns `None` outside the years -9999 to 9999.
    pub fn from_millis(millis: i64) -> Option<Self> {
        Timestamp::from_millisecond(millis).ok().map(|_| Self(millis))
    }

    /// Milliseconds since 1970-01-01 UTC.
    pub fn millis(self) -> i64 {
        self.0
    }

    pub(super) fn of(instant: Timestamp) -> Self {
        Self(instant.as_millisecond())
    }
}

/// A time without a zone is UTC.
impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelt = match text.parse() {
            Ok(number) => from_number(number, None)?,
            Err(_) => from_text(text, None)?,
        };
        match spelt {
            Spelt::Instant(instant) => Ok(Self::of(instant)),
            Spelt::Civil(civil) => {
                TimeZone::UTC.to_timestamp(civil).map(Self::of).map_err(|error| error.to_string())
            }
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?.fmt(f)
    }
}

impl serde::Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2024-02-13T09:30:00Z",
            "2024-02-13T10:30:00+01:00",
            "2024-02-13 09:30",
            "2024/02/13 09:30:00",
            "13.02.2024 09:30",
            "13/02/2024 09:30",
            "2/13/2024 9:30 AM",
            "13 Feb 2024 09:30",
            "Tue, 13 Feb 2024 09:30:00 +0000",
            "2/13/24 9:30 AM",
            "13.02.24 09:30",
            "13-Feb-24 09:30",
            "1707816600",
            "1707816600000",
            "1707816600000000000",
        ] {
            assert_eq!(text.parse(), Ok(Time(1_707_816_600_000)), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_names_the_flag() {
        for (text, flag) in [
            ("01/02/2024", "--date-order"),
            ("13/02/24", "--date-order"),
            ("20240301", "--time-format"),
            ("202403010930", "--time-format"),
            ("20240301093000", "--time-format"),
        ] {
            assert!(text.parse::<Time>().unwrap_err().contains(flag), "{text}");
        }
    }
}
