//! The parameters in an address.

use axum::http::Uri;
use serde_json::Value;

pub(super) fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// A query spells a space as +, and few who write a time with an offset think of that.
pub(super) fn time_parameter(uri: &Uri, name: &str) -> Option<Value> {
    let time = parameter(uri, name)?;
    Some(if time.contains('T') { time.replace(' ', "+") } else { time }.into())
}
