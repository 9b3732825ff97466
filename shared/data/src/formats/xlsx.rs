//! Excel workbooks. A sheet is turned into CSV, so titles, units and totals are treated alike.

use std::{
    fs::File,
    io::{BufReader, Cursor},
    path::Path,
};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::{
    Opened,
    text::{Arrival, decoded},
};
use crate::{
    context::FileContext,
    error::{Error, Result, quote},
    options::{Decimal, InputOptions, check_memory},
};

type Workbook = Xlsx<BufReader<File>>;

/// A cell that is not empty. Rows and columns count from 0.
struct Filled {
    row: u32,
    column: u32,
    text: String,
}

pub(crate) fn open(path: &Path, context: FileContext, options: &InputOptions) -> Result<Opened> {
    let name = &context.name;
    let unreadable = |error: &dyn std::fmt::Display| {
        Error::new(name, format!("expected an .xlsx workbook: {error}"))
    };
    let file = || File::open(path).map(BufReader::new).map_err(|error| Error::new(name, error));
    let archive = zip::ZipArchive::new(file()?).map_err(|error| unreadable(&error))?;
    let unpacked = archive.decompressed_size().unwrap_or(0).try_into().unwrap_or(u64::MAX);
    check_memory(options.read.memory_limit, unpacked, name)?;

    let mut workbook = Workbook::new(file()?).map_err(|error| unreadable(&error))?;
    let sheet = choose_sheet(&mut workbook, options.sheet.as_deref())
        .map_err(|cause| Error::new(name, cause))?;
    let mut cells =
        read_cells(&mut workbook, &sheet, usize::MAX).map_err(|error| unreadable(&error))?;
    cells.sort_by_key(|cell| (cell.row, cell.column));
    let text = as_csv(&cells, name, options)?;

    let mut options = options.clone();
    options.read.delimiter = Some(',');
    // Numbers are written here with a point, whatever `--decimal` says of another file.
    let context = FileContext { decimal: Some(Decimal::Point), ..context };
    super::csv::open(decoded(Box::new(Cursor::new(text))), Arrival::AtOnce, context, &options)
}

/// The sheet that is `wanted`, or else the only one that has anything on it.
fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>) -> Result<String, String> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| {
        sheet.typ == SheetType::WorkSheet
            && (wanted.is_some() || sheet.visible == SheetVisible::Visible)
    });
    let mut names: Vec<String> = sheets.map(|sheet| sheet.name.clone()).collect();
    names.retain(|name| !read_cells(workbook, name, 1).is_ok_and(|cells| cells.is_empty()));
    let listed = names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ");
    match (wanted, &names[..]) {
        (_, []) => Err("there are no rows: the file is empty".to_owned()),
        (None, [only]) => Ok(only.clone()),
        (None, _) => Err(format!("it has the sheets {listed}. Pass --sheet")),
        (Some(wanted), _) => {
            let found = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
            found.cloned().ok_or_else(|| {
                format!("it has no rows in a sheet {}, only in {listed}", quote(wanted))
            })
        }
    }
}

fn read_cells(workbook: &mut Workbook, sheet: &str, most: usize) -> Result<Vec<Filled>, XlsxError> {
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let mut cells = Vec::new();
    while cells.len() < most
        && let Some(cell) = reader.next_cell()?
    {
        let (row, column) = cell.get_position();
        let text = cell_text(cell.get_value());
        cells.extend((!text.is_empty()).then_some(Filled { row, column, text }));
    }
    Ok(cells)
}

fn cell_text(value: &DataRef<'_>) -> String {
    // A line break would put every later row's number out.
    let one_line = |text: &str| text.replace(['\r', '\n'], " ");
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(integer) => integer.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::SharedString(text) => one_line(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            one_line(text)
        }
        DataRef::DateTime(time) => time_text(time),
        DataRef::Error(error) => error.to_string(),
    }
}

/// A wall clock's reading. Less than a day is a time without a date, and a duration is in seconds.
fn time_text(time: &ExcelDateTime) -> String {
    let millis = (time.as_f64() * 86_400_000.0).round();
    if time.is_duration() {
        return (millis / 1000.0).to_string();
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let fraction = if milli > 0 { format!(".{milli:03}") } else { String::new() };
    let clock = format!("{hour:02}:{minute:02}:{second:02}{fraction}");
    if time.as_f64() < 1.0 { clock } else { format!("{year:04}-{month:02}-{day:02}T{clock}") }
}

/// Each row stands on the line of its own number. Empty columns at the left are left out.
fn as_csv(cells: &[Filled], name: &str, options: &InputOptions) -> Result<Vec<u8>> {
    let left = cells.iter().map(|cell| cell.column).min().unwrap_or(0);
    let width = cells.iter().map(|cell| (cell.column - left) as usize + 1).max().unwrap_or(1);
    let height = cells.last().map_or(0, |cell| u64::from(cell.row) + 1);
    check_memory(options.read.memory_limit, height.saturating_mul(width as u64), name)?;

    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut rest = cells.iter().peekable();
    for row in 0..height {
        let mut line = vec![""; width];
        while let Some(cell) = rest.next_if(|cell| u64::from(cell.row) == row) {
            line[(cell.column - left) as usize] = &cell.text;
        }
        writer.write_record(line).map_err(|error| Error::new(name, error))?;
    }
    writer.into_inner().map_err(|error| Error::new(name, error))
}
