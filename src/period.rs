//! The flags that choose stored samples by their times.

use std::ops::RangeInclusive;

use sidewire_data::Time;

/// As Unix times, these are all in the first hour of 1970.
const YEARS: RangeInclusive<u32> = 1970..=2999;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Period {
    /// Only samples at or after this time, as RFC 3339 or Unix time
    #[arg(long, value_name = "TIME", value_parser = parse_bound)]
    since: Option<Time>,
    /// Only samples before this time
    #[arg(long, value_name = "TIME", value_parser = parse_bound)]
    until: Option<Time>,
}

impl Period {
    pub(crate) fn since_millis(self) -> Option<i64> {
        self.since.map(Time::millis)
    }

    pub(crate) fn until_millis(self) -> Option<i64> {
        self.until.map(Time::millis)
    }

    pub(crate) fn is_bounded(self) -> bool {
        self.since.is_some() || self.until.is_some()
    }
}

fn parse_bound(text: &str) -> Result<Time, String> {
    if text.parse().is_ok_and(|number| YEARS.contains(&number)) {
        return Err(format!("it could be a year or a Unix time. For the year, write {text}-01-01"));
    }
    // The parser's own advice names flags that are for a file's columns.
    text.parse().map_err(|_| "write 2026-03-01, 2026-03-01T09:30:00Z or Unix time".to_owned())
}
