use std::{fmt, str::FromStr};

use jiff::{Timestamp, civil, fmt::strtime, tz::TimeZone};

use crate::{DateOrder, error::quote};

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

    /// Unix time. Its unit follows from its size: seconds would reach 1e11 in the year 5138.
    pub(crate) fn from_unix(number: f64) -> Result<Self, String> {
        if is_compact_date(number) {
            return Err(format!(
                "{number} may be a date or a Unix time. Write 2024-02-01T09:30:00Z"
            ));
        }
        let millis = match number.abs() {
            ..1e11 => (number * 1e3).round(),
            ..1e14 => number.floor(),
            ..1e17 => (number / 1e3).floor(),
            _ => (number / 1e6 + 1e-3).floor(),
        };
        Self::from_millis(millis as i64)
            .filter(|_| number.is_finite())
            .ok_or_else(|| format!("{number} is not a Unix time"))
    }

    /// A time without a zone is UTC.
    pub(crate) fn parse(text: &str, order: Option<DateOrder>) -> Result<Self, String> {
        if let Ok(number) = text.parse() {
            return Self::from_unix(number);
        }
        let zoned = text.parse().or_else(|_| jiff::fmt::rfc2822::parse(text).map(Timestamp::from));
        if let Ok(instant) = zoned {
            return Ok(Self(instant.as_millisecond()));
        }
        let bare = text.trim_end_matches(" UTC");
        let either = |dates: &[&str]| dates.iter().find_map(|date| spelt(bare, date));
        let clear = bare.parse::<civil::DateTime>().ok().or_else(|| {
            either(&["%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y"])
                .or_else(|| either(&["%B %d, %Y", "%b %d, %Y"]))
        });
        let day_first = either(&["%d/%m/%Y", "%d-%m-%Y"]);
        let month_first = either(&["%m/%d/%Y", "%m-%d-%Y"]);
        let civil = match (clear, order) {
            (Some(_), _) => clear,
            (None, Some(DateOrder::Dmy)) => day_first,
            (None, Some(DateOrder::Mdy)) => month_first,
            _ if day_first.zip(month_first).is_some_and(|(a, b)| a != b) => {
                return Err(format!(
                    "{} may be day first or month first. Pass --date-order dmy or mdy",
                    quote(text)
                ));
            }
            _ => day_first.or(month_first),
        };
        civil
            .and_then(|civil| TimeZone::UTC.to_timestamp(civil).ok())
            .map(|instant| Self(instant.as_millisecond()))
            .ok_or_else(|| {
                format!("{} is not a time. Write 2024-02-01T09:30:00Z, or Unix time", quote(text))
            })
    }
}

/// Like 20240301 or 20240301093000. As Unix times these are before 1977, or after 2570.
fn is_compact_date(number: f64) -> bool {
    let is_date = |digits: f64| {
        let (year, month, day) =
            ((digits / 1e4) as i16, (digits / 100.0 % 100.0) as i8, (digits % 100.0) as i8);
        (1900..2100).contains(&year) && civil::Date::new(year, month, day).is_ok()
    };
    number.fract() == 0.0 && [1.0, 1e4, 1e6].iter().any(|clock| is_date(number / clock))
}

fn spelt(text: &str, date: &str) -> Option<civil::DateTime> {
    ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"]
        .iter()
        .find_map(|clock| strtime::parse(format!("{date}{clock}"), text).ok()?.to_datetime().ok())
        // A year of two digits would be read as the first century.
        .filter(|civil| civil.year() >= 1000)
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, None)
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
            "1707816600",
            "1707816600000",
            "1707816600000000000",
        ] {
            assert_eq!(text.parse(), Ok(Time(1_707_816_600_000)), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_names_the_flag() {
        assert!("01/02/2024".parse::<Time>().unwrap_err().contains("--date-order"));
        assert_eq!(Time::parse("01/02/2024", Some(DateOrder::Dmy)), "2024-02-01".parse());
        for text in ["13/02/24", "20240301", "202403010930", "20240301093000"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }
}
