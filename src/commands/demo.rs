use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use sidewire_data::{ReadOptions, Table};
use sidewire_learn::{Settings, Task, Validation};
use sidewire_model::{Runtime, RuntimeOptions};
use sidewire_service::BadInput;

use crate::output::{self, percent};

const CREDIT: &str = include_str!("../../demo/README.md");
const FILES: [(&str, &str); 3] = [
    ("train.csv", include_str!("../../demo/train.csv")),
    ("test.csv", include_str!("../../demo/test.csv")),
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
    /// Print the figures for 2 bytes as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

/// Runs this program's own commands in the demo's directory.
struct Shell<'a> {
    directory: &'a Path,
    runtime: &'a RuntimeOptions,
}

/// The cloud, which stops with the demo.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn json_lines(bytes: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(bytes).into_iter().map_while(Result::ok).collect()
}

impl Shell<'_> {
    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(line.split(' '))
            .arg("--log-json")
            .current_dir(self.directory)
            .stdin(Stdio::null())
            .env_clear();
        command.envs(
            std::env::vars_os()
                .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"SIDEWIRE_")),
        );
        command.envs(
            self.runtime
                .runtime
                .and_then(|kind| kind.to_possible_value())
                .map(|kind| ("SIDEWIRE_RUNTIME", kind.get_name().to_owned())),
        );
        command.envs(
            self.runtime
                .ort_library
                .as_ref()
                .map(std::path::absolute)
                .transpose()?
                .map(|path| ("ORT_DYLIB_PATH", path)),
        );
        Ok(command)
    }

    /// The lines of standard output and of the log.
    fn run(&self, line: &str) -> Result<(Vec<Value>, Vec<Value>)> {
        let output = self.command(line)?.output()?;
        ensure!(
            output.status.success(),
            "`sidewire {line}` failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok((json_lines(&output.stdout), json_lines(&output.stderr)))
    }

    /// Starts the cloud on a free port, and returns its address.
    fn cloud(&self) -> Result<(Running, String)> {
        let mut cloud = Running(
            self.command("cloud --model model --listen 127.0.0.1:0 --store run/cloud.db")?
                .stderr(Stdio::piped())
                .spawn()?,
        );
        let mut last = String::new();
        for line in BufReader::new(cloud.0.stderr.as_mut().context("the cloud has no log")?).lines()
        {
            last = serde_json::from_str::<Value>(&line?)?["message"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            if let Some(url) = last.strip_prefix("listening on ") {
                return Ok((cloud, url.to_owned()));
            }
        }
        anyhow::bail!("the cloud did not start: {last}")
    }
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

/// The accuracy and the socket's bytes a sample, when a real edge sends `bytes` a sample.
fn stream(shell: &Shell<'_>, url: &str, bytes: usize, test: &Table) -> Result<(f64, f64)> {
    let line = format!(
        "edge --model model --cloud {url} --input test.csv --key id --spool run/spool-{bytes} --device demo --bytes {bytes}"
    );
    let (results, log) = shell.run(&line)?;
    ensure!(
        results.len() == test.records.len(),
        "the edge printed {} results for {} samples",
        results.len(),
        test.records.len()
    );
    let mut right = 0.0;
    for (result, record) in results.iter().zip(&test.records) {
        right += f64::from(result["label"].as_str() == record.cell("cover")?.text()?.as_deref());
    }
    let socket_bytes = log
        .iter()
        .find_map(|entry| entry["socket_bytes"].as_f64())
        .context("the edge did not report its bytes")?;
    Ok((right / results.len() as f64, socket_bytes / results.len() as f64))
}

pub(crate) fn run(args: Args) -> Result<()> {
    Runtime::new(&args.runtime)?;
    let directory = directory(args.out.as_deref())?;
    FILES.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
    let read = |name| Table::read(&directory.join(name), &ReadOptions::default());
    let table = read("train.csv")?;
    let test = read("test.csv")?;
    let x = table.select("vis_*")?;
    let side = table.select("nir_*")?;
    let validation = Validation::Fraction(None);
    let task = Task {
        table,
        x,
        side,
        label: "cover".into(),
        group: None,
        weight: None,
        window: None,
        validation,
    };
    let (bundle, x_only) = sidewire_learn::train_beside_x_alone(
        &task,
        &test,
        &Settings { effort: args.effort, ..Settings::default() },
    )?;
    bundle.save(&directory.join("model"))?;
    let side_only = sidewire_learn::evaluate(&bundle, &test, None, &Runtime::TRACT)?.side_only;

    let shell = Shell { directory: &directory, runtime: &args.runtime };
    let samples = test.records.len();
    let (cloud, url) = shell.cloud()?;
    tracing::info!("streaming {samples} test rows over gRPC to a cloud at {url}");
    shell.run(&format!("side test.csv --cloud {url} --key id"))?;
    let budgets = [1, 2, 4, 8]
        .map(|bytes| Ok((bytes, stream(&shell, &url, bytes, &test)?)))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    drop(cloud);
    fs::remove_dir_all(directory.join("run"))?;
    if args.json {
        let (bytes, (accuracy, socket_bytes)) = budgets[1];
        return output::json(&json!({
            "samples": samples, "accuracy": accuracy, "side_only": side_only, "x_only": x_only,
            "bytes_per_sample": bytes, "socket_bytes_per_sample": socket_bytes,
        }));
    }
    output::text(format_args!(
        "\nLand cover of {samples} satellite patches. The device sees two visible bands (X, 18 bytes raw),\nand the cloud knows two near-infrared bands (S).\n"
    ))?;
    let alone = [("S alone, in the cloud", side_only), ("X alone, on the device", x_only)]
        .map(|(name, accuracy)| vec![name.into(), "0".into(), "0".into(), percent(accuracy)]);
    let sent = budgets.iter().map(|&(bytes, (accuracy, socket))| {
        vec!["Sidewire".into(), bytes.to_string(), format!("{socket:.1}"), percent(accuracy)]
    });
    output::table(
        &["", "payload bytes", "at the socket", "accuracy"],
        alone.into_iter().chain(sent),
    )?;
    output::text(format_args!(
        "\nAt the socket, each sample also carries its row's key and its time.\n\n{}\nTo repeat this by hand:\n\n  cd '{}'\n  \
         sidewire train train.csv --x 'vis_*' --side 'nir_*' --label cover --out model\n  \
         sidewire cloud --model model --listen 127.0.0.1:7433 --store cloud.db &\n  \
         sidewire side test.csv --cloud http://127.0.0.1:7433 --key id\n  \
         sidewire edge --model model --cloud http://127.0.0.1:7433 --input test.csv --key id --spool spool --device demo --bytes 2\n  \
         sidewire results --cloud http://127.0.0.1:7433",
        CREDIT,
        directory.display().to_string().replace('\'', r"'\''"),
    ))
}
