//! What commands print to standard output.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use sidewire_learn::Verdict;
use sidewire_model::Bits;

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

fn warn(verdict: &Verdict) {
    if let Some(warning) = &verdict.warning {
        tracing::warn!("{warning}");
    }
}

/// The rungs that differ, and then the verdict.
pub(crate) fn verdict(verdict: &Verdict) -> anyhow::Result<()> {
    table(&verdict.table.header, verdict.table.rows.clone())?;
    warn(verdict);
    text(format_args!("\n{}", verdict.sentence))
}

/// `figures` as JSON, where each of its rungs also has its length in bits.
pub(crate) fn with_code_bits(
    figures: &impl Serialize,
    bits: Bits,
) -> anyhow::Result<serde_json::Value> {
    let mut object = serde_json::to_value(figures)?;
    for rung in object["rungs"].as_array_mut().into_iter().flatten() {
        rung["code_bits"] = rung["k"].as_u64().map(|k| bits.code_bits(k as usize)).into();
    }
    Ok(object)
}

pub(crate) fn json_with_verdict(
    mut object: serde_json::Value,
    verdict: &Verdict,
) -> anyhow::Result<()> {
    object["verdict"] = verdict.sentence.as_str().into();
    warn(verdict);
    json(&object)
}
