//! Times that a file holds as a type of their own, as the text that any other file would have.

use jiff::{Timestamp, tz::TimeZone};

use crate::{context::FileContext, value::Value};

/// `millis` counts from 1970, on a wall clock unless it `is_utc`. A wall clock is taken for UTC,
/// unless `--zone` says where it hangs.
pub(super) fn typed_time(millis: i128, is_utc: bool, context: &FileContext) -> Value {
    let instant =
        i64::try_from(millis).ok().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    Value::text(&match instant {
        Some(instant) if is_utc || context.times.zone.is_none() => instant.to_string(),
        Some(instant) => TimeZone::UTC.to_datetime(instant).to_string(),
        // Not a missing value: a side row without a time would hold for ever.
        None => "a time outside the years -9999 to 9999".to_owned(),
    })
}
