//! The names of a bundle's files.

use crate::Sensor;

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const CODE_HEAD: &str = "code_head.onnx";
pub(crate) const SIDE: &str = "side.onnx";
pub(crate) const HEAD: &str = "head.onnx";
/// What healthy samples are like. Only the cloud's monitor reads it, so a bundle opens without it.
pub(crate) const DRIFT: &str = "drift.json";

fn suffix(sensor: Option<&Sensor>) -> String {
    sensor.map(|sensor| format!("-{}", sensor.name)).unwrap_or_default()
}

/// f, of one of several sensors or of the only one.
pub(crate) fn edge(sensor: Option<&Sensor>) -> String {
    format!("edge{}.onnx", suffix(sensor))
}

/// f as a list of layers. Only the C export reads it, so a bundle opens without it too.
pub(crate) fn layers(sensor: Option<&Sensor>) -> String {
    format!("layers{}.json", suffix(sensor))
}
