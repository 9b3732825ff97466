use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use sidewire_learn::{Figures, Verdict};
use sidewire_model::{Bits, Bundle, Field, Half, Kind, Manifest, Refitted, Schema, frame::Tag};

use crate::output;

/// Show what a bundle holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire inspect model --json")]
pub(crate) struct Args {
    /// The bundle, or its edge half
    model: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let half = if args.model.join("head.onnx").exists() { Half::Both } else { Half::Edge };
    print(&Bundle::open(&args.model, half)?, args.json)
}

#[derive(Serialize)]
struct Column<'a> {
    column: &'a str,
    /// `x` or `side`.
    role: &'static str,
    /// Of a bundle with several.
    #[serde(skip_serializing_if = "Option::is_none")]
    sensor: Option<&'a str>,
    kind: &'static str,
    /// Of an array, a window or an image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shape: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sample_rate: Option<u32>,
    /// A bundle of the first release does not say.
    extractor: Option<&'a str>,
}

fn columns<'a>(
    role: &'static str,
    sensor: Option<&'a str>,
    schema: &'a Schema,
    extractors: &'a [String],
) -> Vec<Column<'a>> {
    let column = |(position, field): (usize, &'a Field)| Column {
        column: &field.column,
        role,
        sensor,
        kind: match field {
            Field { clock: Some(_), .. } => "time",
            Field { sound: Some(_), .. } => "sound",
            _ => field.kind.name(),
        },
        sample_rate: field.sound.map(|clip| clip.rate),
        shape: match &field.kind {
            Kind::Array { shape } if field.clock.is_none() => shape.clone(),
            Kind::Image { shape } => shape.to_vec(),
            Kind::Readings { length } => vec![*length],
            _ => Vec::new(),
        },
        extractor: extractors.get(position).map(String::as_str),
    };
    schema.fields.iter().enumerate().map(column).collect()
}

fn list<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 6;
    let count = names.len();
    let shown = names.take(SHOWN).collect::<Vec<_>>().join(", ");
    if count > SHOWN { format!("{shown}, ... ({count} in all)") } else { shown }
}

/// One line for each kind of column.
fn describe(columns: &[Column<'_>]) -> Vec<String> {
    let treatment = |column: &Column<'_>| {
        let shape =
            if column.shape.is_empty() { String::new() } else { format!(" {:?}", column.shape) };
        let extractor = column.extractor.map(|name| format!(", by {name}")).unwrap_or_default();
        let rate = column.sample_rate.map(|rate| format!(" at {rate} Hz")).unwrap_or_default();
        format!("{}{shape}{rate}{extractor}", column.kind)
    };
    let mut sorted: Vec<&Column<'_>> = columns.iter().collect();
    sorted.sort_by_cached_key(|column| treatment(column));
    let lines = sorted.chunk_by(|a, b| treatment(a) == treatment(b)).map(|alike| {
        format!("{}: {}", list(alike.iter().map(|column| column.column)), treatment(alike[0]))
    });
    if columns.is_empty() { vec!["none".to_owned()] } else { lines.collect() }
}

fn figures(values: &[f64], digits: usize) -> String {
    values.iter().map(|value| format!("{value:.digits$}")).collect::<Vec<_>>().join(" ")
}

fn frame_tag(manifest: &Manifest) -> String {
    Tag::short(manifest.encoder()).to_string()
}

pub(crate) fn print(bundle: &Bundle, as_json: bool) -> anyhow::Result<()> {
    let manifest = bundle.manifest();
    let details = &manifest.details;
    let quantiser = manifest.quantiser;
    let labels = manifest.labels.values();
    let devices = manifest.sensor_views();
    let name_of = |position: usize| details.sensors.get(position).map(|sensor| &*sensor.name);
    let x = devices
        .iter()
        .enumerate()
        .map(|(at, own)| columns("x", name_of(at), &own.x, &own.details.x_extractors));
    let x: Vec<Vec<Column<'_>>> = x.collect();
    let side = columns("side", None, &manifest.side, &details.side_extractors);
    let edge_bytes: usize = bundle.files(Half::Edge).map(|(_, bytes)| bytes.len()).sum();
    let sizes: Vec<usize> = (0..devices.len())
        .map(|at| bundle.for_sensor(name_of(at)).map_or(0, |own| own.edge_size()))
        .collect();
    let largest_f = sizes.iter().copied().max().unwrap_or(0);
    let validation = Figures::on_held_out_rows(manifest);
    let verdict = Verdict::new(manifest, &validation);
    let objective = json!(manifest.training_objective());
    if as_json {
        let mut summary = json!({
            "id": manifest.id,
            "encoder": manifest.encoder(),
            "frame_tag": frame_tag(manifest),
            "objective": objective,
            "labels": labels,
            "label": manifest.label,
            "x": x.iter().flatten().map(|column| column.column).collect::<Vec<_>>(),
            "side": manifest.side.columns().collect::<Vec<_>>(),
            "columns": x.iter().flatten().chain(&side).collect::<Vec<_>>(),
            "k": quantiser.k,
            "bits": quantiser.bits,
            "edge_half_bytes": edge_bytes,
            "edge_size": largest_f,
            "gains": details.gains,
            "correlations": manifest.correlations,
            "training_sigmas": manifest.training_sigmas,
            "held_out": details.held_out,
            "validation": output::with_code_bits(&validation, quantiser.bits)?,
        });
        if details.numeric.is_some() {
            summary["target"] = summary["label"].take();
            summary["knots"] = std::mem::replace(&mut summary["labels"], json!([]));
        }
        if !details.sensors.is_empty() {
            let sensors = devices.iter().zip(&sizes).enumerate().map(|(at, (own, size))| {
                json!({
                    "name": name_of(at),
                    "x": own.x.columns().collect::<Vec<_>>(),
                    "encoder": own.encoder(),
                    "frame_tag": frame_tag(own),
                    "edge_size": size,
                    "gains": own.details.gains,
                })
            });
            summary["sensors"] = sensors.collect();
            summary["frame_tag"].take();
        }
        if let Some(refit) = &details.refit {
            summary["refit"] = json!(refit);
        }
        if let Some(length) = details.code_bits {
            summary["code_bits"] = length.into();
        }
        if let Some(window) = &details.side_window {
            summary["side_window"] = window.length().into();
        }
        return output::json_with_verdict(summary, &verdict);
    }

    let line =
        |name: &str, text: &dyn std::fmt::Display| output::text(format_args!("{name:14}{text}"));
    line("bundle", &manifest.id)?;
    line("objective", &objective.as_str().unwrap_or_default())?;
    let x = x.iter().enumerate().map(|(at, columns)| {
        (name_of(at).map_or("X".to_owned(), |name| format!("X of {name} ")), columns)
    });
    for (name, columns) in x.chain([("S".to_owned(), &side)]) {
        line(&name, &describe(columns).join(&format!("\n{:14}", "")))?;
    }
    if let Some(window) = &details.side_window {
        line("side window", &format_args!("the key's last {} side rows", window.length()))?;
    }
    match (&details.numeric, labels) {
        (Some(_), [least, .., most]) => {
            line("target", &format_args!("{}, from {least} to {most}", manifest.label))?;
        }
        _ => line("labels", &list(labels.iter().map(String::as_str)))?,
    }
    let unit = if quantiser.bits == Bits::ONE { "bit" } else { "bits" };
    line("code", &format_args!("up to {} features of {} {unit}", quantiser.k, quantiser.bits))?;
    let [half, f] = [edge_bytes, largest_f].map(|bytes| bytes.div_ceil(1024));
    let graph = if details.sensors.is_empty() { "edge.onnx" } else { "the largest sensor's graph" };
    line("edge half", &format_args!("{half} KiB, of which {graph} is {f} KiB"))?;
    if !details.sensors.is_empty() {
        for sensor in &details.sensors {
            line(&format!("{} gains ", sensor.name), &figures(&sensor.gains, 3))?;
        }
    } else if details.gains.is_empty() {
        line("correlations", &figures(&manifest.correlations, 2))?;
    } else {
        line("gains", &figures(&details.gains, 3))?;
    }
    if let Some(Refitted { from, labels, old, new, is_better, .. }) = &details.refit {
        let change = match details.numeric {
            Some(_) => format!("the RMSE went from {old:.4} to {new:.4}"),
            None => {
                format!("accuracy went from {} to {}", output::percent(*old), output::percent(*new))
            }
        };
        let verdict = if *is_better { "" } else { ", which is no better" };
        line(
            "refit",
            &format_args!(
                "of {from}, on {labels} late labels. On the held-out codes, as they were sent, {change}{verdict}"
            ),
        )?;
    }
    if let Some(held_out) = &details.held_out {
        line("held out", held_out)?;
    }
    output::text(format_args!("\nOn {} held-out samples:", validation.samples()))?;
    output::verdict(&verdict)
}
