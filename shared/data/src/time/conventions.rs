//! What a user can say about how times are written.

use clap::ValueEnum;

/// The order that settles dates such as `01/02/2024`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    /// Day first
    Dmy,
    /// Month first
    Mdy,
}

/// What a time that is written as a number counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds since 1970
    #[value(name = "s", alias = "seconds")]
    Seconds,
    /// Milliseconds since 1970
    #[value(name = "ms", alias = "milliseconds")]
    Milliseconds,
    /// Microseconds since 1970
    #[value(name = "us", alias = "microseconds")]
    Microseconds,
    /// Nanoseconds since 1970
    #[value(name = "ns", alias = "nanoseconds")]
    Nanoseconds,
    /// A spreadsheet's day numbers, since 30 December 1899
    #[value(name = "days", aliases = ["d", "excel", "spreadsheet"])]
    Days,
}
