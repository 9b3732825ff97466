//! Runs this program's own commands in the demo's directory.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::Value;
use sidewire_model::RuntimeOptions;

pub(super) struct Shell<'a> {
    pub(super) directory: &'a Path,
    pub(super) runtime: &'a RuntimeOptions,
}

/// A finished command's standard output and log.
pub(super) struct Printed {
    pub(super) lines: Vec<Value>,
    pub(super) log: Vec<Value>,
}

/// It stops when it is dropped.
pub(super) struct Cloud {
    process: Child,
    pub(super) url: String,
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

fn json_lines(bytes: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(bytes).into_iter().map_while(Result::ok).collect()
}

impl Shell<'_> {
    /// The user's own `SIDEWIRE_*` settings are for a real system, so it does not get them.
    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(line.split(' ')).arg("--log-json");
        command.current_dir(self.directory).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SIDEWIRE_") {
                command.env_remove(name);
            }
        }

        if let Some(kind) = self.runtime.runtime.and_then(|kind| kind.to_possible_value()) {
            command.env("SIDEWIRE_RUNTIME", kind.get_name());
        }
        if let Some(library) = &self.runtime.ort_library {
            command.env("ORT_DYLIB_PATH", std::path::absolute(library)?);
        }
        Ok(command)
    }

    pub(super) fn run(&self, line: &str) -> Result<Printed> {
        let output = self.command(line)?.output()?;
        ensure!(
            output.status.success(),
            "`sidewire {line}` failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(Printed { lines: json_lines(&output.stdout), log: json_lines(&output.stderr) })
    }

    /// Starts a cloud on a free port.
    pub(super) fn cloud(&self) -> Result<Cloud> {
        let mut command =
            self.command("cloud --model model --listen 127.0.0.1:0 --store run/cloud.db")?;
        let mut cloud =
            Cloud { process: command.stderr(Stdio::piped()).spawn()?, url: String::new() };
        let log = cloud.process.stderr.as_mut().context("the cloud has no log")?;

        let mut last = String::new();
        for line in BufReader::new(log).lines() {
            let entry: Value = serde_json::from_str(&line?)?;
            last = entry["message"].as_str().unwrap_or_default().to_owned();
            if let Some(url) = last.strip_prefix("listening on ") {
                cloud.url = url.to_owned();
                return Ok(cloud);
            }
        }
        bail!("the cloud did not start: {last}")
    }
}
