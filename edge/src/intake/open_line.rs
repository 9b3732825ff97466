//! A last line without an ending is half written, or else the end of a finished file.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::Path,
    time::Duration,
};

use sidewire_data::{Columns, Record};

/// A file that has not changed for this long, and that no program is writing, is finished.
pub(super) const SETTLING: Duration = Duration::from_secs(30);

/// What is known of a file's writer when its end is reached.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Writer {
    /// The line is taken.
    Finished,
    /// None is seen, but the log is still in its place, and another user's may hold half a line.
    /// The line is taken unless it has fewer cells than any before it.
    Quiet,
    /// It has just written, and closed the file. The line is taken if it looks whole.
    Recent,
    /// The line waits.
    Active,
}

impl Writer {
    pub(super) fn of(path: &Path) -> Self {
        let Ok(file) = File::open(path) else { return Self::Finished };
        let modified = file.metadata().and_then(|metadata| metadata.modified());
        // A time far in the future is a wrong clock's, and would make the line wait for years.
        let distance = modified.map(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()));
        match distance.is_ok_and(|distance| distance < SETTLING) {
            _ if is_open_for_writing(&file) => Self::Active,
            true => Self::Recent,
            false => Self::Finished,
        }
    }
}

/// As far as `/proc` shows this user. A logger that buffers its output leaves half a line for hours.
pub(super) fn is_open_for_writing(file: &File) -> bool {
    const WRITABLE: u32 = 0o200;
    let Ok(ours) = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())) else {
        return false;
    };
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let mut descriptors =
        entries(Path::new("/proc")).flat_map(|process| entries(&process.path().join("fd")));
    descriptors.any(|descriptor| {
        fs::read_link(descriptor.path()).is_ok_and(|target| target == ours)
            && descriptor.metadata().is_ok_and(|link| link.permissions().mode() & WRITABLE != 0)
    })
}

/// What the last cells of a CSV file's rows have looked like, to tell whether one is cut.
pub(super) struct LastCells {
    /// The columns that a sample is made from.
    used: Columns,
    /// Among the rows that were short of cells.
    fewest_cells: Option<usize>,
    /// The rest describe the cells of the last column.
    rows: u64,
    longest: usize,
    most_decimals: usize,
}

fn decimals(text: &str) -> usize {
    let after_mark = text.rsplit_once(['.', ',']).map_or("", |(_, after)| after);
    if after_mark.bytes().all(|byte| byte.is_ascii_digit()) { after_mark.len() } else { 0 }
}

impl LastCells {
    /// Fewer rows than this show no pattern.
    const FEWEST_ROWS: u64 = 3;

    pub(super) fn new(used: Columns) -> Self {
        Self { used, fewest_cells: None, rows: 0, longest: 0, most_decimals: 0 }
    }

    /// Whether the row's sample changes if its last cell does.
    pub(super) fn is_used(&self, row: &Record) -> bool {
        row.last_cell().is_some_and(|cell| self.used.contains(cell.column()))
    }

    /// Whether the row has fewer cells than the header, and than every row before it.
    pub(super) fn lacks_cells(&self, row: &Record) -> bool {
        !row.is_whole() && self.fewest_cells.is_none_or(|fewest| row.cells().count() < fewest)
    }

    fn text(row: &Record) -> Option<std::borrow::Cow<'_, str>> {
        row.last_cell().filter(|_| row.is_whole())?.text().ok()?
    }

    pub(super) fn note(&mut self, row: &Record) {
        if !row.is_whole() {
            let cells = row.cells().count();
            self.fewest_cells = Some(self.fewest_cells.map_or(cells, |fewest| fewest.min(cells)));
        }
        let Some([length, decimals]) = Self::text(row).map(|text| [text.len(), decimals(&text)])
        else {
            return;
        };
        self.rows += 1;
        self.longest = self.longest.max(length);
        self.most_decimals = self.most_decimals.max(decimals);
    }

    /// Whether the row has all its cells, and its last is unused, or has as many decimals as any
    /// before it, or where they had none, is as long as any.
    pub(super) fn looks_whole(&self, row: &Record) -> bool {
        let is_full_length = |text: &str| match self.most_decimals {
            0 => text.len() >= self.longest,
            most => decimals(text) >= most,
        };
        let is_plausible = self.rows >= Self::FEWEST_ROWS
            && Self::text(row).is_some_and(|text| is_full_length(&text));
        row.is_whole() && (!self.is_used(row) || is_plausible)
    }
}
