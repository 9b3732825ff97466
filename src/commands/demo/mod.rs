mod shell;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;
use shell::{Printed, Shell};
use sidewire_data::{ReadOptions, Table};
use sidewire_learn::{Glimpse, LinkUse, Rival, Settings, SweepMethod, Task, Validation};
use sidewire_model::{Runtime, RuntimeOptions};
use sidewire_service::BadInput;

use crate::output::{self, percent};

/// The codes that are streamed.
const CODE_BITS: [usize; 3] = [4, 8, 16];
/// From one sample to the next, on the links that the table counts.
const PERIOD: Duration = Duration::from_secs(60);
const BY_HAND: &str = "  \
    sidewire train train.csv --x 'vis_*' --side 'nir_*' --label cover --out model
  sidewire cloud --model model --listen 127.0.0.1:7433 --store cloud.db &
  sidewire side test.csv --cloud http://127.0.0.1:7433 --key id
  sidewire edge --model model --cloud http://127.0.0.1:7433 --input test.csv --key id --spool spool --device demo --bytes 2
  sidewire results --cloud http://127.0.0.1:7433";

const CREDIT: &str = include_str!("../../../demo/README.md");
const FILES: [(&str, &str); 3] = [
    ("train.csv", include_str!("../../../demo/train.csv")),
    ("test.csv", include_str!("../../../demo/test.csv")),
    ("README.md", CREDIT),
];

/// Train on built-in satellite data, then stream the test rows through a real edge and cloud
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire demo")]
pub(crate) struct Args {
    /// A new or empty directory for the data and the bundle [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Scales the training steps
    #[arg(long, value_name = "FACTOR", default_value = "1")]
    effort: f64,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

fn directory(out: Option<&Path>) -> Result<PathBuf> {
    let Some(out) = out else {
        return Ok(tempfile::Builder::new().prefix("sidewire-demo-").tempdir()?.keep());
    };
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    ensure!(
        fs::read_dir(out)?.next().is_none(),
        BadInput(format!("{} is not empty. Choose another --out", out.display()))
    );
    Ok(out.to_owned())
}

/// What a real edge and cloud made of the test rows.
struct Streamed {
    code_bits: usize,
    accuracy: f64,
    /// A sample's, with its key and its time.
    socket_bytes: f64,
}

fn stream(shell: &Shell<'_>, url: &str, code_bits: usize, test: &Table) -> Result<Streamed> {
    let Printed { lines, log } = shell.run(&format!(
        "edge --model model --cloud {url} --input test.csv --key id --spool run/spool-{code_bits} --device demo --code-bits {code_bits}"
    ))?;
    let samples = test.records.len();
    ensure!(
        lines.len() == samples,
        "the edge printed {} results for {samples} samples",
        lines.len()
    );

    let mut right = 0.0;
    for (result, record) in lines.iter().zip(&test.records) {
        right += f64::from(result["label"].as_str() == record.cell("cover")?.text()?.as_deref());
    }
    let socket_bytes = log.iter().find_map(|entry| entry["socket_bytes"].as_f64());
    let socket_bytes = socket_bytes.context("the edge did not report its bytes")?;
    Ok(Streamed {
        code_bits,
        accuracy: right / samples as f64,
        socket_bytes: socket_bytes / samples as f64,
    })
}

fn task(table: Table) -> Result<Task> {
    Ok(Task {
        x: table.select("vis_*")?,
        side: table.select("nir_*")?,
        label: "cover".into(),
        group: None,
        weight: None,
        window: None,
        validation: Validation::Fraction(None),
        table,
    })
}

/// All that the demo has measured.
struct Findings {
    samples: usize,
    side_only: f64,
    x_only: f64,
    label: Rival,
    raw: Rival,
    /// For each of [`CODE_BITS`].
    streamed: Vec<Streamed>,
    edge_size: usize,
}

/// One line of the table.
#[derive(Serialize)]
struct Row {
    sends: &'static str,
    bits: f64,
    accuracy: f64,
    lorawan_bytes: f64,
    tcp_bytes: f64,
}

impl Findings {
    fn measure(directory: &Path, args: &Args) -> Result<Self> {
        let read = |name| Table::read(&directory.join(name), &ReadOptions::default());
        let test = read("test.csv")?;
        let settings = Settings { effort: args.effort, ..Settings::default() };
        let methods =
            [SweepMethod::SideOnly, SweepMethod::XOnly, SweepMethod::Label, SweepMethod::Raw];
        let Glimpse { bundle, rivals } =
            Glimpse::new(&task(read("train.csv")?)?, &test, &settings, &methods)?;
        let [side_only, x_only, label, raw] = rivals[..] else { bail!("a rival is missing") };
        bundle.save(&directory.join("model"))?;

        let shell = Shell { directory, runtime: &args.runtime };
        let samples = test.records.len();
        let cloud = shell.cloud()?;
        tracing::info!("streaming {samples} test rows over gRPC to a cloud at {}", cloud.url);
        shell.run(&format!("side test.csv --cloud {} --key id", cloud.url))?;
        let streamed = CODE_BITS.iter().map(|&bits| stream(&shell, &cloud.url, bits, &test));
        let streamed = streamed.collect::<Result<_>>()?;
        drop(cloud);
        fs::remove_dir_all(directory.join("run"))?;
        Ok(Self {
            samples,
            side_only: side_only.accuracy,
            x_only: x_only.accuracy,
            label,
            raw,
            streamed,
            edge_size: bundle.edge_size(),
        })
    }

    fn rows(&self) -> Result<Vec<Row>> {
        let link = |name: &str| {
            name.parse().map(|link| LinkUse::new(link, PERIOD)).map_err(anyhow::Error::msg)
        };
        let lorawan = link("eu868-dr0")?;
        let tcp = link("tcp")?;
        let row = |sends, Rival { bits, accuracy }| {
            let carried = |link: LinkUse| if bits > 0.0 { link.bytes_a_sample(bits) } else { 0.0 };
            Row { sends, bits, accuracy, lorawan_bytes: carried(lorawan), tcp_bytes: carried(tcp) }
        };
        let mut rows = vec![
            row("Nothing: S alone", Rival { bits: 0.0, accuracy: self.side_only }),
            row("Its own label", self.label),
        ];
        let ours = self
            .streamed
            .iter()
            .map(|one| Rival { bits: one.code_bits as f64, accuracy: one.accuracy });
        rows.extend(ours.map(|ours| row("Sidewire's code", ours)));
        rows.push(row("All of X, compressed", self.raw));
        Ok(rows)
    }

    fn print_json(&self) -> Result<()> {
        let two_bytes =
            self.streamed.iter().find(|one| one.code_bits == 16).context("no code has 2 bytes")?;
        output::json(&json!({
            "samples": self.samples,
            "accuracy": two_bytes.accuracy,
            "side_only": self.side_only,
            "x_only": self.x_only,
            "bytes_per_sample": 2,
            "socket_bytes_per_sample": two_bytes.socket_bytes,
            "edge_size": self.edge_size,
            "rows": self.rows()?,
        }))
    }

    fn print(&self) -> Result<()> {
        output::text(format_args!(
            "\nLand cover of {} satellite patches. The device sees two visible bands (X, 18 bytes),\n\
             and the cloud knows two near-infrared bands (S), which it joins with whatever is sent.\n",
            self.samples
        ))?;
        let cells = |row: Row| {
            vec![
                row.sends.to_owned(),
                format!("{:.0}", row.bits),
                percent(row.accuracy),
                format!("{:.1}", row.lorawan_bytes),
                format!("{:.1}", row.tcp_bytes),
            ]
        };
        let header = ["The device sends", "bits", "accuracy", "bytes by LoRaWAN", "bytes by TLS"];
        let rows = self.rows()?;
        let one_byte = rows.iter().find(|row| row.bits == 8.0).context("no code has 1 byte")?;
        let raw = rows.last().context("the table is empty")?;
        let variance = raw.accuracy * (1.0 - raw.accuracy) / self.samples as f64;
        let point = format!(
            "\n8 bits give {} and all of X gives {}, for {:.0} times the bytes by LoRaWAN.\n\
             On so many patches, each accuracy is good to {:.1} points either way.",
            percent(one_byte.accuracy),
            percent(raw.accuracy),
            raw.lorawan_bytes / one_byte.lorawan_bytes,
            100.0 * 1.96 * variance.sqrt()
        );
        output::table(&header, rows.into_iter().map(cells))?;
        output::text(point)?;
        output::text(format_args!(
            "\nThe bytes are a sample's, with every header, at a sample a minute: in full frames of 51 bytes,\n\
             or in a batch every 10 minutes. The codes above went through a real edge and cloud, where {} bits\n\
             took {:.1} bytes at the socket, since each of these samples also carries a key of its own.\n\
             The device's extractor takes {} KiB. `train --edge-size 16KiB` makes one for a microcontroller.\n",
            self.streamed[0].code_bits,
            self.streamed[0].socket_bytes,
            self.edge_size.div_ceil(1024)
        ))
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    Runtime::new(&args.runtime)?;
    let directory = directory(args.out.as_deref())?;
    FILES.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
    let findings = Findings::measure(&directory, &args)?;
    if args.json {
        return findings.print_json();
    }
    findings.print()?;
    let quoted = directory.display().to_string().replace('\'', r"'\''");
    output::text(format_args!("{CREDIT}\nTo repeat this by hand:\n\n  cd '{quoted}'\n{BY_HAND}"))
}
