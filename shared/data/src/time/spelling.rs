//! From one spelling to an instant, or to the reading of a wall clock.

use jiff::{SignedDuration, Timestamp, civil, fmt::strtime};

use super::conventions::{DateOrder, TimeUnit};
use crate::error::quote;

const CLOCKS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p"];
/// Dates that can be read in only one way. Each `%Y` is also tried as a year of two digits, except
/// at the start.
const CLEAR_DATES: [&str; 8] = [
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%b %d, %Y",
];
const MILLIS_A_DAY: f64 = 86_400_000.0;

#[derive(Debug, Clone, Copy)]
pub(super) enum Spelt {
    Instant(Timestamp),
    /// It names no zone.
    Civil(civil::DateTime),
}

/// Without `unit`, it is Unix time whose unit follows from its size: seconds would reach 1e11 in
/// the year 5138.
pub(super) fn from_number(number: f64, unit: Option<TimeUnit>) -> Result<Spelt, String> {
    if unit.is_none() && is_compact_date(number) {
        return Err(format!(
            "{number} may be a date or a Unix time. Pass --time-format, such as %Y%m%d, or --time-unit"
        ));
    }
    let unit = unit.unwrap_or(match number.abs() {
        ..1e11 => TimeUnit::Seconds,
        ..1e14 => TimeUnit::Milliseconds,
        ..1e17 => TimeUnit::Microseconds,
        _ => TimeUnit::Nanoseconds,
    });
    let unix = |millis: f64| Timestamp::from_millisecond(millis as i64).map(Spelt::Instant);
    let spelt = match unit {
        TimeUnit::Seconds => unix((number * 1e3).round()),
        TimeUnit::Milliseconds => unix(number.floor()),
        TimeUnit::Microseconds => unix((number / 1e3).floor()),
        TimeUnit::Nanoseconds => unix((number / 1e6 + 1e-3).floor()),
        TimeUnit::Days => {
            let since_day_zero =
                SignedDuration::from_millis((number * MILLIS_A_DAY).round() as i64);
            civil::date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since_day_zero).map(Spelt::Civil)
        }
    };
    let spelt = spelt.ok().filter(|_| number.is_finite());
    spelt.ok_or_else(|| format!("{number} is not a Unix time, nor any other. See --time-unit"))
}

/// Like 20240301 or 20240301093000. As Unix times these are before 1977, or after 2570.
fn is_compact_date(number: f64) -> bool {
    let is_date = |digits: f64| {
        let year = (digits / 1e4) as i16;
        let month = (digits / 100.0 % 100.0) as i8;
        let day = (digits % 100.0) as i8;
        (1900..2100).contains(&year) && civil::Date::new(year, month, day).is_ok()
    };
    number.fract() == 0.0 && [1.0, 1e4, 1e6].iter().any(|clock| is_date(number / clock))
}

/// By a pattern of the user's.
pub(super) fn from_format(text: &str, format: &str) -> Result<Spelt, String> {
    let read = || {
        let parts = strtime::parse(format, text)?;
        let zoned =
            parts.to_timestamp().or_else(|_| parts.to_zoned_datetime().map(Timestamp::from));
        zoned.map(Spelt::Instant).or_else(|_| parts.to_datetime().map(Spelt::Civil))
    };
    read().map_err(|error| format!("{} does not fit --time-format {format}: {error}", quote(text)))
}

pub(super) fn from_text(text: &str, order: Option<DateOrder>) -> Result<Spelt, String> {
    let zoned = text.parse().or_else(|_| jiff::fmt::rfc2822::parse(text).map(Timestamp::from));
    if let Ok(instant) = zoned {
        return Ok(Spelt::Instant(instant));
    }
    if let Some(in_utc) = text.strip_suffix(" UTC") {
        let instant = civil_from_text(in_utc, order)?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        return instant
            .map(|zoned| Spelt::Instant(zoned.into()))
            .map_err(|error| error.to_string());
    }
    if let Ok(zoned) = text.parse::<jiff::ZonedDateTime>() {
        return Ok(Spelt::Instant(zoned.into()));
    }
    civil_from_text(text, order).map(Spelt::Civil)
}

fn civil_from_text(text: &str, order: Option<DateOrder>) -> Result<civil::DateTime, String> {
    match readings(text, order)[..] {
        [] => Err(format!(
            "{} is not a time. Write 2024-02-01T09:30:00Z or Unix time, or pass --time-format",
            quote(text)
        )),
        [first, ref others @ ..] if others.iter().all(|&other| other == first) => Ok(first),
        _ => Err(format!(
            "{} may be day first or month first. Pass --date-order dmy or mdy, or --time-format",
            quote(text)
        )),
    }
}

/// Every date and time that `text` could mean.
fn readings(text: &str, order: Option<DateOrder>) -> Vec<civil::DateTime> {
    let whole_year = |date: &&str| with_any_clock(text, date).filter(|civil| civil.year() >= 1000);
    let either_year = |date: &&str| {
        let short =
            || with_any_clock(text, &date.strip_suffix("%Y").map(|rest| format!("{rest}%y"))?);
        whole_year(date).or_else(short)
    };
    if let Some(clear) = text.parse().ok().or_else(|| CLEAR_DATES.iter().find_map(either_year)) {
        return vec![clear];
    }
    let day_first = ["%d/%m/%Y", "%d-%m-%Y"].iter().find_map(either_year);
    let month_first = ["%m/%d/%Y", "%m-%d-%Y"].iter().find_map(either_year);
    match order {
        Some(DateOrder::Dmy) => day_first.into_iter().collect(),
        Some(DateOrder::Mdy) => month_first.into_iter().collect(),
        None => {
            let year_first =
                ["%y/%m/%d", "%y-%m-%d"].iter().find_map(|date| with_any_clock(text, date));
            [day_first, month_first, year_first].into_iter().flatten().collect()
        }
    }
}

fn with_any_clock(text: &str, date: &str) -> Option<civil::DateTime> {
    let read = |format: &str| strtime::parse(format, text).ok()?.to_datetime().ok();
    read(date).or_else(|| CLOCKS.iter().find_map(|clock| read(&format!("{date} {clock}"))))
}

/// A clock's reading without a date, such as `09:30`.
pub(crate) fn time_of_day(text: &str) -> Option<civil::Time> {
    CLOCKS.iter().find_map(|clock| strtime::parse(clock, text).ok()?.to_time().ok())
}

/// Whether `text` spells a time, even an ambiguous one. A version such as `1.2.10` is too short to.
pub(crate) fn is_time(text: &str) -> bool {
    const SHORTEST_WITH_POINTS: usize = "01.02.24".len();
    let may_be_version = text.contains('.') && text.len() < SHORTEST_WITH_POINTS;
    let is_dated = || from_text(text, None).is_ok() || !readings(text, None).is_empty();
    text.contains(|letter: char| letter.is_ascii_digit())
        && (time_of_day(text).is_some() || !may_be_version && is_dated())
}
