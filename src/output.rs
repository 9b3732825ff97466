//! What commands print to standard output.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use sidewire_model::Scores;

/// Unlike `println!`, a closed pipe is an error here, not a panic.
pub(crate) fn text(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(crate) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    text(serde_json::to_string(value)?)
}

/// A table whose columns after the first hold figures.
pub(crate) fn table(
    header: &[impl ToString],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header.iter().map(ToString::to_string))
        .add_rows(rows);
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    text(table.trim_fmt())
}

pub(crate) fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

pub(crate) fn scores(scores: &Scores) -> anyhow::Result<()> {
    let rungs = scores.rungs.iter().map(|rung| {
        let figures =
            [percent(rung.accuracy), format!("{:.3}", rung.log_loss), format!("{:.3}", rung.ece)];
        [rung.k.to_string(), rung.bytes.to_string()].into_iter().chain(figures).collect()
    });
    let side_only = vec!["S alone".to_owned(), "0".to_owned(), percent(scores.side_only)];
    table(&["k", "bytes", "accuracy", "log loss", "ECE"], std::iter::once(side_only).chain(rungs))
}
