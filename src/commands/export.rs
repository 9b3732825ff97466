use std::path::PathBuf;

use serde_json::json;
use sidewire_learn::{CLibrary, COptions};
use sidewire_model::{Bundle, Half, RungChoice, frame::FrameOptions};

use crate::output;

/// Write the device's half as C99, for a microcontroller or as an Arduino library
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire export model --c firmware/sidewire")]
pub(crate) struct Args {
    /// The bundle
    model: PathBuf,
    /// Directory to write the C to
    #[arg(long, value_name = "DIR")]
    c: PathBuf,
    /// The prefix of the files, functions and macros
    #[arg(long, default_value = "sidewire")]
    name: String,
    /// Which of the bundle's sensors the device is, if it has several
    #[arg(long, value_name = "NAME")]
    sensor: Option<String>,
    /// Also answer on the device, without S
    #[arg(long)]
    offline: bool,
    /// The offline answer reads at most so many bits of the code
    #[arg(long, value_name = "N", default_value_t = 8, requires = "offline")]
    offline_bits: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rung: RungChoice,
    #[command(flatten)]
    frames: FrameOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let bundle = Bundle::open(&args.model, Half::Edge)?;
    let mut options = COptions::default();
    options.name = args.name;
    options.offline_bits = args.offline.then_some(args.offline_bits);
    options.sensor = args.sensor;
    options.rung = args.rung;
    options.frames = args.frames;
    let library = CLibrary::new(&bundle, &options)?;
    library.save(&args.c)?;

    let CLibrary { flash_bytes, ram_bytes, multiply_adds, .. } = library;
    if args.json {
        return output::json(&json!({
            "files": library.files.iter().map(|(path, _)| path).collect::<Vec<_>>(),
            "flash_bytes": flash_bytes,
            "ram_bytes": ram_bytes,
            "multiply_adds": multiply_adds,
        }));
    }
    output::text(format_args!(
        "{} says how to call it.\nIt takes {flash_bytes} bytes of flash besides its code, \
         {ram_bytes} bytes of RAM, and {multiply_adds} multiply-adds a sample.",
        args.c.join(format!("{}.h", options.name)).display()
    ))
}
