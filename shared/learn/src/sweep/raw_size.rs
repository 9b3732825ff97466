//! What it would take to upload all of X. With several sensors, a size is the mean of theirs.

use std::io::Write;

use flate2::{Compression, write::DeflateEncoder};
use half::f16;
use sidewire_model::Field;

use crate::{
    data::Dataset,
    error::{Error, Result},
};

/// The first test rows are compressed, up to this many numbers.
const MOST_NUMBERS: usize = 1 << 23;

/// Sound takes 16 bits a sample, and any other number 32.
pub(super) fn raw_bytes(data: &Dataset) -> usize {
    let bytes = |field: &Field| field.width() * if field.sound.is_some() { 2 } else { 4 };
    let fields = data.sensors.iter().flat_map(|sensor| &sensor.x.raw.fields);
    fields.map(bytes).sum::<usize>().div_ceil(data.sensors.len())
}

/// Rows of X, with their sounds as 16-bit PCM.
fn test_rows(data: &Dataset, sensor: usize) -> Result<Vec<f32>> {
    let x = &data.sensors[sensor].x.raw;
    let records = data.sensors[sensor].rows(sensor, &data.test_records.labelled().records)?;
    let mut rows = x.encode_all(records.into_iter().take(MOST_NUMBERS.div_ceil(x.width())))?;
    let is_sound = x.fields.iter().flat_map(|field| vec![field.sound.is_some(); field.width()]);
    for (value, _) in rows.iter_mut().zip(is_sound.cycle()).filter(|(_, is_sound)| *is_sound) {
        *value = f32::from((*value * -f32::from(i16::MIN)).round() as i16);
    }
    Ok(rows)
}

/// The bytes a sample when the test rows of X are deflated together, in the narrowest type that
/// holds them exactly. Like bytes stand together, in whichever order compresses better.
pub(super) fn compressed_bytes(data: &Dataset) -> Result<f64> {
    let each = (0..data.sensors.len()).map(|sensor| compressed_bytes_of(data, sensor));
    Ok(each.sum::<Result<f64>>()? / data.sensors.len() as f64)
}

fn compressed_bytes_of(data: &Dataset, sensor: usize) -> Result<f64> {
    let rows = test_rows(data, sensor)?;
    let exact = |narrowed: fn(f32) -> f32| rows.iter().all(|&value| narrowed(value) == value);
    let (size, bits_of): (u32, fn(f32) -> u32) = if exact(|value| f32::from(value as u8)) {
        (1, |value| value as u32)
    } else if exact(|value| f32::from(value as i16)) {
        (2, |value| u32::from(value as i16 as u16))
    } else if exact(|value| f16::from_f32(value).into()) {
        (2, |value| f16::from_f32(value).to_bits().into())
    } else {
        (4, f32::to_bits)
    };

    let width = data.sensors[sensor].x.raw.width();
    let by_column = (0..width).flat_map(|column| rows.iter().skip(column).step_by(width));
    let mut least = usize::MAX;
    for values in [&rows, &by_column.copied().collect()] {
        let mut deflate = DeflateEncoder::new(Vec::new(), Compression::default());
        for byte in 0..size {
            let plane: Vec<u8> =
                values.iter().map(|&value| (bits_of(value) >> (8 * byte)) as u8).collect();
            deflate.write_all(&plane).map_err(Error::output)?;
        }
        least = least.min(deflate.finish().map_err(Error::output)?.len());
    }
    Ok(least as f64 / (rows.len() / width) as f64)
}
