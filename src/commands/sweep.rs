use std::{path::PathBuf, time::Duration};

use prost::Message as _;
use sidewire_learn::{Link, LinkUse, Sweep, SweepMethod};
use sidewire_model::{Bits, Runtime, RuntimeOptions};
use sidewire_proto::v1::{Open, Up, up::Message};
use sidewire_service::{
    delivery::{Batch, Codes},
    wire::{BatchCodec, read_hello},
};

use crate::{output, task::TaskArgs};

/// Measure accuracy against bits at every k, beside baselines, and write a report
///
/// Run it again to resume: what is finished is kept.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire sweep train.csv --test test.csv --x 'vis_*' --side 'nir_*' --label cover --out sweep"
)]
pub(crate) struct Args {
    /// The rows to measure on. Nothing is trained or chosen on them
    #[arg(long, value_name = "DATA")]
    test: PathBuf,
    /// Directory for report.html and results.csv
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The rungs to report, separated by commas [default: every one up to --k]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    ks: Vec<usize>,
    /// Bits for each feature [default: 4, and without --ks also 1 for `refined`]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    bits: Vec<Bits>,
    /// Seeds [default: 0]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    seeds: Vec<u64>,
    /// Methods [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    methods: Vec<SweepMethod>,
    /// Also say what a day on this link costs: tcp, a LoRaWAN data rate such as eu868-dr0 or us915-dr0, or the bytes in a message of fixed size
    #[arg(long, value_name = "LINK", requires = "period")]
    link: Option<Link>,
    /// From one sample to the next, on that link
    #[arg(long, value_name = "DURATION", requires = "link", value_parser = humantime::parse_duration)]
    period: Option<Duration>,
    /// The longest that a sample waits for others [default: until a frame is full, or 10m on tcp]
    #[arg(long, value_name = "DURATION", requires = "link", value_parser = humantime::parse_duration)]
    linger: Option<Duration>,
    #[command(flatten)]
    task: TaskArgs,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

/// Encodes the stream's own messages for samples a second apart, and counts the bytes of each
/// sample with gRPC's and HTTP/2's headers: in batches of 64, and singly.
fn meter(payload: usize) -> [f64; 2] {
    if payload == 0 {
        return [0.0; 2];
    }
    let hello = read_hello(Open::default());
    [64, 1].map(|count: usize| {
        let mut stream = BatchCodec::new(&hello);
        let mut message_bytes = |first_seq: usize| {
            let codes = Codes { k: 0, bytes: vec![0xff; count * payload] };
            let times = (first_seq..first_seq + count).map(|second| 1000 * (second as i64 + 1));
            let batch = Batch::new(hello.origin, codes, times.collect());
            let packed = stream.write_packed(&Batch { first_seq: first_seq as u64, ..batch });
            5 + Up { message: Some(Message::Batch(packed)) }.encoded_len()
        };
        // The first batch also tells the period.
        message_bytes(0);
        let message = message_bytes(count);
        (message + 9 * message.div_ceil(16 << 10)) as f64 / count as f64
    })
}

/// Replaces the default with what was `given`, if anything was.
fn choose<T: Ord>(default: &mut Vec<T>, mut given: Vec<T>) {
    given.sort();
    given.dedup();
    if !given.is_empty() {
        *default = given;
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut sweep = Sweep::new(args.task.recipe(args.ks.iter().copied().max())?);
    sweep.starts_at_one_bit = args.bits.is_empty() && args.ks.is_empty();
    choose(&mut sweep.methods, args.methods);
    choose(&mut sweep.bits, args.bits);
    choose(&mut sweep.seeds, args.seeds);
    choose(&mut sweep.ks, args.ks);
    sweep.link = args.link.zip(args.period).map(|(link, period)| {
        let mut link = LinkUse::new(link, period);
        link.linger = args.linger;
        link
    });
    let has_backbone = sweep.recipe.settings.backbone.is_some();
    let runtime = if has_backbone { Runtime::new(&args.runtime)? } else { Runtime::TRACT };

    let (task, mut samples) = args.task.task(&mut sweep.recipe)?;
    let summary = sweep.run(&task, &samples.read(&args.test)?, &runtime, &meter, &args.out)?;
    output::table(&summary.table.header, summary.table.rows)?;
    output::text(format_args!(
        "\n{}\nThe report is {}",
        summary.recommendation,
        args.out.join("report.html").display()
    ))
}
