//! What sweeps and analyses write: tables, CSV files, and one self-contained page.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use askama::Template;

use crate::error::{Error, Result};

mod ink;
mod labels;
mod plot;

pub(crate) use ink::Ink;
pub(crate) use plot::{Mark, Plot, Series};

/// Rows of text under a header.
#[derive(Debug, Clone, Default)]
pub struct TextTable {
    /// The name of each column.
    pub header: Vec<String>,
    /// The cells.
    pub rows: Vec<Vec<String>>,
    /// From 0 to 1, for each cell after a row's first. Only a heat map has them.
    shades: Vec<Vec<f64>>,
}

impl TextTable {
    pub(crate) fn new(
        header: impl IntoIterator<Item = impl ToString>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            header: header.into_iter().map(|name| name.to_string()).collect(),
            rows: rows.into_iter().collect(),
            shades: Vec::new(),
        }
    }

    pub(crate) fn shaded(self, shades: Vec<Vec<f64>>) -> Self {
        Self { shades, ..self }
    }

    fn shade(&self, row: usize, column: usize) -> Option<String> {
        let shade = self.shades.get(row)?.get(column.checked_sub(1)?)?;
        (*shade > 0.0).then(|| format!("{:.2}", 0.55 * shade.sqrt()))
    }
}

pub(crate) struct Section {
    heading: String,
    note: String,
    svg: String,
    table: Option<TextTable>,
}

impl Section {
    pub(crate) fn plot(heading: impl ToString, note: impl ToString, plot: &Plot) -> Result<Self> {
        Ok(Self {
            heading: heading.to_string(),
            note: note.to_string(),
            svg: plot.svg()?,
            table: None,
        })
    }

    pub(crate) fn table(heading: impl ToString, note: impl ToString, table: TextTable) -> Self {
        Self {
            heading: heading.to_string(),
            note: note.to_string(),
            svg: String::new(),
            table: Some(table),
        }
    }
}

#[derive(Template)]
#[template(path = "report.html")]
pub(crate) struct Report {
    pub(crate) title: &'static str,
    pub(crate) subject: String,
    pub(crate) finding: String,
    pub(crate) sections: Vec<Section>,
}

/// A directory that is ours to write in.
pub(crate) struct Folder(PathBuf);

impl Folder {
    /// Fails if `path` holds files but not the `marker` that an earlier run left.
    pub(crate) fn claim(path: &Path, marker: &str) -> Result<Self> {
        let used = fs::read_dir(path).map_or(path.exists(), |mut entries| entries.next().is_some());
        if used && !path.join(marker).exists() {
            return Err(Error::data(
                path.display(),
                "it holds other files, so it is not written to. Choose another --out",
            ));
        }
        Ok(Self(path.to_owned()))
    }

    pub(crate) fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.join(name)).ok()
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.0.join(name)).ok();
    }

    /// An interruption leaves the old file or the new, never a part.
    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = self.0.join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
            let partial = path.with_added_extension("part");
            fs::File::create(&partial)?.write_all(bytes.as_ref())?;
            fs::rename(partial, &path)
        };
        write().map_err(|error| Error::Output(format!("cannot write {}: {error}", path.display())))
    }

    pub(crate) fn write_json(&self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        self.write(name, serde_json::to_vec(value).map_err(Error::output)?)
    }

    pub(crate) fn write_csv(&self, name: &str, table: &TextTable) -> Result<()> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in std::iter::once(&table.header).chain(&table.rows) {
            writer
                .write_record(row.iter().map(|cell| sidewire_data::spreadsheet_text(cell)))
                .map_err(Error::output)?;
        }
        self.write(name, writer.into_inner().map_err(Error::output)?)
    }

    pub(crate) fn write_report(&self, report: &Report) -> Result<()> {
        self.write("report.html", report.render().map_err(Error::output)?)
    }
}
