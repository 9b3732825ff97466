use std::path::PathBuf;

use serde_json::json;
use sidewire_model::{Bundle, Half};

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

pub(crate) fn print(bundle: &Bundle, as_json: bool) -> anyhow::Result<()> {
    let manifest = bundle.manifest();
    let (quantiser, labels) = (manifest.quantiser, manifest.labels.values());
    let [x, side] =
        [&manifest.x, &manifest.side].map(|schema| schema.columns().collect::<Vec<_>>());
    let edge_bytes: usize = bundle.files(Half::Edge).map(|(_, bytes)| bytes.len()).sum();
    if as_json {
        return output::json(&json!({
            "id": manifest.id, "encoder": manifest.encoder(), "objective": manifest.objective, "labels": labels, "label": manifest.label,
            "x": x, "side": side, "k": quantiser.k, "bits": quantiser.bits, "edge_half_bytes": edge_bytes,
            "correlations": manifest.correlations, "training_sigmas": manifest.training_sigmas,
            "validation": manifest.validation,
        }));
    }
    let list = |names: Vec<&str>| {
        let more =
            if names.len() > 6 { format!(", ... ({} in all)", names.len()) } else { String::new() };
        if names.is_empty() {
            "none".to_owned()
        } else {
            names[..names.len().min(6)].join(", ") + &more
        }
    };
    let correlations: Vec<_> =
        manifest.correlations.iter().map(|value| format!("{value:.2}")).collect();
    output::text(format_args!(
        "bundle        {}\nX             {}\nS             {}\nlabels        {}\n\
         code          up to {} features of {} bits\nedge half     {} KiB\ncorrelations  {}\n\n\
         On {} held-out samples:",
        manifest.id,
        list(x),
        list(side),
        list(labels.iter().map(String::as_str).collect()),
        quantiser.k,
        quantiser.bits,
        edge_bytes.div_ceil(1024),
        correlations.join(" "),
        manifest.validation.samples,
    ))?;
    output::scores(&manifest.validation)
}
