//! NumPy archives. Each array is unpacked on its own thread, a few rows ahead of the reader.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
    sync::{Arc, mpsc},
};

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use npyz::{DType, Endianness, NpyHeader, Order, TimeUnits, TypeChar, TypeStr};
use zip::ZipArchive;

use super::{Opened, RECORD_TOO_LONG, typed_time::typed_time};
use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    limits,
    options::{InputOptions, check_memory},
    record::Record,
    value::Value,
};

const MOST_ARRAYS: usize = 1024;
const CHUNK_BYTES: usize = 1 << 17;

type Chunks = mpsc::SyncSender<io::Result<Vec<Value>>>;

struct Column {
    entry: usize,
    name: String,
    rows: u64,
    /// The shape of one row.
    shape: Vec<usize>,
    element: TypeStr,
    fortran: bool,
    context: Arc<FileContext>,
}

fn archive(path: &Path) -> io::Result<ZipArchive<BufReader<File>>> {
    Ok(ZipArchive::new(BufReader::with_capacity(1 << 16, File::open(path)?))?)
}

pub(crate) fn open(
    path: &Path,
    mut context: FileContext,
    options: &InputOptions,
    whole: bool,
) -> Result<Opened> {
    let name = context.name.clone();
    let mut columns =
        headers(path, &Arc::new(context.clone())).map_err(|error| Error::new(&name, error))?;
    let held = columns.iter().filter(|column| whole || column.fortran);
    let bytes =
        held.map(|column| column.rows as f64 * column.row_bytes().max(4 * column.len()) as f64);
    check_memory(options.read.memory_limit, bytes.sum::<f64>() as u64, &name)?;
    let rows = columns.iter().map(|column| column.rows).max().unwrap_or(0);
    columns.retain(|Column { name: array, rows: own, .. }| {
        if *own != rows {
            tracing::warn!(
                "{name}: the array {array:?} has {own} rows, not {rows}, and is left out"
            );
        }
        *own == rows
    });
    context.columns = Columns::new(columns.iter().map(|column| &column.name));
    let header = context.columns.clone();

    let mut streams = Vec::new();
    for column in columns {
        let (sender, receiver) = mpsc::sync_channel(2);
        let path = path.to_owned();
        let unpack = move || {
            if let Err(error) = column.unpack(&path, &sender) {
                let _ =
                    sender.send(Err(io::Error::other(format!("array {:?}: {error}", column.name))));
            }
        };
        std::thread::Builder::new().spawn(unpack).map_err(|error| Error::new(&name, error))?;
        streams.push((receiver, Vec::new().into_iter()));
    }
    let context = Arc::new(context);
    let records = (1..=rows).map_while(move |row| {
        let mut values = Vec::with_capacity(streams.len());
        for (receiver, chunk) in &mut streams {
            if chunk.len() == 0 {
                match receiver.recv().ok()? {
                    Ok(next) => *chunk = next.into_iter(),
                    Err(error) => return Some(Err(Error::fatal(&context.name, error))),
                }
            }
            values.push(chunk.next()?);
        }
        Some(Ok(Record::new(&context, row, values)))
    });
    Ok(Opened::new(Some(header), records))
}

fn headers(path: &Path, context: &Arc<FileContext>) -> io::Result<Vec<Column>> {
    let mut archive = archive(path)?;
    if archive.len() > MOST_ARRAYS {
        return Err(io::Error::other(format!(
            "it has more arrays than the limit of {MOST_ARRAYS}"
        )));
    }
    let mut columns = Vec::new();
    for entry in 0..archive.len() {
        let file = archive.by_index(entry)?;
        let file_name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let Some(name) = file_name.strip_suffix(".npy").map(str::to_owned) else { continue };
        let header = match NpyHeader::from_reader(file.take(1 << 16)) {
            // The library knows fewer types than NumPy does, and no steps such as `M8[15m]`.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(
                    "{}: the array {name:?} is left out, as its header cannot be read: {error}. \
                     Save times with .astype('M8[s]')",
                    path.display()
                );
                continue;
            }
            header => header?,
        };
        let Some((&rows, shape)) = header.shape().split_first() else { continue };
        use TypeChar::{Bool, ByteStr, DateTime, Float, Int, Uint, UnicodeStr};
        let element = match header.dtype() {
            DType::Plain(element)
                if matches!(
                    (element.type_char(), element.size_field()),
                    (Bool | Int | Uint | Float | DateTime, 1..=8) | (ByteStr | UnicodeStr, 1..)
                ) =>
            {
                element
            }
            other => {
                let kind = other.descr();
                tracing::warn!(
                    "{}: the array {name:?} has the type {kind} and is left out. \
                     Save it as numbers, or with .astype(str)",
                    path.display()
                );
                continue;
            }
        };
        let shape = shape.iter().map(|&length| length as usize).collect();
        let fortran = header.order() == Order::Fortran;
        let column =
            Column { entry, name, rows, shape, element, fortran, context: Arc::clone(context) };
        if column.row_bytes() > limits::RECORD_BYTES {
            return Err(io::Error::other(format!("array {:?}: {RECORD_TOO_LONG}", column.name)));
        }
        columns.extend((column.len() > 0).then_some(column));
    }
    Ok(columns)
}

impl Column {
    fn len(&self) -> usize {
        self.shape.iter().fold(1, |product, &length| product.saturating_mul(length))
    }

    fn size(&self) -> usize {
        self.element.num_bytes().unwrap_or(usize::MAX)
    }

    fn row_bytes(&self) -> usize {
        self.len().saturating_mul(self.size())
    }

    fn unpack(&self, path: &Path, chunks: &Chunks) -> io::Result<()> {
        let mut archive = archive(path)?;
        let mut file = archive.by_index(self.entry)?;
        NpyHeader::from_reader(&mut file)?;
        let mut data: Box<dyn Read> = match self.fortran {
            true => Box::new(io::Cursor::new(self.to_row_major(file)?)),
            false => Box::new(file),
        };
        let mut left = self.rows;
        let mut bytes = Vec::new();
        while left > 0 {
            let rows = left.min((CHUNK_BYTES / self.row_bytes()).clamp(1, 1024) as u64);
            left -= rows;
            bytes.resize(rows as usize * self.row_bytes(), 0);
            data.read_exact(&mut bytes)?;
            if left == 0 {
                // Reading to the end checks the checksum.
                data.read(&mut [0]).map(drop)?;
            }
            if self.element.endianness() == Endianness::Big {
                let unicode = self.element.type_char() == TypeChar::UnicodeStr;
                bytes.chunks_mut(if unicode { 4 } else { self.size() }).for_each(<[u8]>::reverse);
            }
            let values = bytes.chunks(self.row_bytes()).map(|row| self.value(row)).collect();
            if chunks.send(Ok(values)).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// In Fortran order the first axis varies fastest, so no row is whole until the end.
    fn to_row_major(&self, file: impl Read) -> io::Result<Vec<u8>> {
        let rows = self.rows as usize;
        let size = self.size();
        let len = self.len();
        let mut bytes = Vec::new();
        file.take((rows * len * size) as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() != rows * len * size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let stored_at = |mut index: usize| {
            self.shape.iter().rev().fold(0, |at, &length| {
                let along = index % length;
                index /= length;
                at * length + along
            })
        };
        let elements = (0..rows * len).map(|at| (stored_at(at % len) * rows + at / len) * size);
        Ok(elements.flat_map(|at| &bytes[at..at + size]).copied().collect())
    }

    /// One row, from little-endian bytes.
    fn value(&self, row: &[u8]) -> Value {
        let elements = || row.chunks(self.size()).map(|bytes| self.scalar(bytes));
        let numbers = match (self.element.type_char(), self.size()) {
            _ if self.len() == 1 => return self.scalar(row),
            (TypeChar::ByteStr | TypeChar::UnicodeStr | TypeChar::DateTime, _) => {
                let texts = elements().filter_map(|value| match value {
                    Value::Text(text) => Some(text.into()),
                    _ => None,
                });
                return Value::Items(texts.collect());
            }
            (TypeChar::Float, 4) => {
                row.as_chunks().0.iter().map(|b| f32::from_le_bytes(*b)).collect()
            }
            (TypeChar::Float, 2) => {
                let bits: Vec<u16> =
                    row.as_chunks().0.iter().map(|b| u16::from_le_bytes(*b)).collect();
                bits.reinterpret_cast::<half::f16>().to_f32_vec()
            }
            (TypeChar::Uint | TypeChar::Bool, 1) => row.iter().copied().map(f32::from).collect(),
            _ => elements()
                .map(|value| match value {
                    Value::Integer(integer) => integer as f32,
                    Value::Number(number) => number as f32,
                    _ => f32::INFINITY,
                })
                .collect(),
        };
        Value::array(self.shape.clone(), numbers)
    }

    fn scalar(&self, bytes: &[u8]) -> Value {
        let bits = bytes.iter().take(8).rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * bytes.len().min(8);
        let signed = (bits << spare) as i64 >> spare;
        match (self.element.type_char(), bytes.len()) {
            (TypeChar::Bool, _) => Value::text(if bits == 0 { "False" } else { "True" }),
            (TypeChar::Int, _) => Value::Integer(signed),
            (TypeChar::Uint, _) => {
                bits.try_into().map_or_else(|_| Value::text(&bits.to_string()), Value::Integer)
            }
            (TypeChar::Float, 2) => Value::Number(half::f16::from_bits(bits as u16).into()),
            (TypeChar::Float, 4) => Value::Number(f32::from_bits(bits as u32).into()),
            (TypeChar::Float, _) => Value::Number(f64::from_bits(bits)),
            (TypeChar::DateTime, _) => match self.element.time_units() {
                Some(unit) if signed != i64::MIN => {
                    typed_time(millis(signed, unit), false, &self.context)
                }
                _ => Value::Missing,
            },
            (TypeChar::UnicodeStr, _) => {
                let points = bytes.as_chunks().0.iter().map(|point| u32::from_le_bytes(*point));
                let text: String = points.filter_map(char::from_u32).collect();
                Value::text(text.trim_end_matches('\0'))
            }
            _ => Value::text(String::from_utf8_lossy(bytes).trim_end_matches('\0')),
        }
    }
}

/// The milliseconds since 1970 that `count` of NumPy's `unit` come to.
fn millis(count: i64, unit: TimeUnits) -> i128 {
    const DAY: i128 = 86_400_000;
    let count = i128::from(count);
    let month_start = |months: i128| {
        let year = (1970 + months.div_euclid(12)).try_into().ok()?;
        let date = jiff::civil::Date::new(year, months.rem_euclid(12) as i8 + 1, 1).ok()?;
        Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_millis())
    };
    match unit {
        TimeUnits::Year => month_start(12 * count).unwrap_or(i128::MAX),
        TimeUnits::Month => month_start(count).unwrap_or(i128::MAX),
        TimeUnits::Week => count * 7 * DAY,
        TimeUnits::Day => count * DAY,
        TimeUnits::Hour => count * 3_600_000,
        TimeUnits::Minute => count * 60_000,
        TimeUnits::Second => count * 1000,
        TimeUnits::Millisecond => count,
        TimeUnits::Microsecond => count.div_euclid(10i128.pow(3)),
        TimeUnits::Nanosecond => count.div_euclid(10i128.pow(6)),
        TimeUnits::Picosecond => count.div_euclid(10i128.pow(9)),
        TimeUnits::Femtosecond => count.div_euclid(10i128.pow(12)),
        TimeUnits::Attosecond => count.div_euclid(10i128.pow(15)),
        _ => i128::MAX,
    }
}
