//! Real processes in scratch directories, for all three suites.
#![allow(dead_code, clippy::unwrap_used, reason = "each suite uses a part, and all are tests")]

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
    time::{Duration, Instant},
};

use serde_json::Value;

mod process;
pub(crate) mod sound;

pub(crate) use process::{Outcome, Process, Server};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_sidewire");
pub(crate) const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Settings that train in about a second, from the file that every scratch directory has.
pub(crate) const QUICK: &str = "--config quick.toml";
pub(crate) const LANDSAT: &str = "--x vis_* --side nir_* --label cover";
const QUICK_TOML: &str =
    "effort = 0.15\nwidth = 32\nlift = 16\nnoise = 0.05\nvariation = 0\nbins = 0\n";

/// Waits for `probe` to give a value. The limit only ends a test that hangs.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(180), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Whether a shell line succeeds. A test whose tool is absent is skipped, except in CI.
pub(crate) fn has(line: &str) -> bool {
    let found = Command::new("sh").args(["-c", line]).output().unwrap().status.success();
    assert!(found || std::env::var_os("SIDEWIRE_TEST_ALL").is_none(), "`{line}` fails");
    if !found {
        eprintln!("skipped, because `{line}` fails");
    }
    found
}

/// One field of each line, as text.
pub(crate) fn field(lines: &[Value], name: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    lines.iter().map(|line| text(&line[name])).collect()
}

pub(crate) fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
pub(crate) fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
    let near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(
        near && found.len() >= expected.len() && !expected.is_empty(),
        "{found:?} is not within {tolerance} of {expected:?}"
    );
}

/// A scratch directory with the demo's `train.csv` and `test.csv`.
pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for name in ["train.csv", "test.csv"] {
            fs::copy(Path::new(ROOT).join("demo").join(name), scratch.path(name)).unwrap();
        }
        scratch.write("quick.toml", QUICK_TOML);
        scratch
    }

    /// With two bundles for the demo's data, `model` and `other`, which a suite trains once.
    pub(crate) fn with_bundles() -> Self {
        static TRAINED: OnceLock<PathBuf> = OnceLock::new();
        let scratch = Self::new();
        let trained = TRAINED.get_or_init(|| {
            let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME"));
            fs::create_dir_all(&out).unwrap();
            symlink(&out, scratch.path("trained")).unwrap();
            let train_for_tag = |name: &str, seed: u32| {
                let flags = format!("{LANDSAT} {QUICK} --seed {seed} --out trained/{name} --json");
                scratch.ok(&format!("train train.csv {flags}")).json()["frame_tag"].clone()
            };
            // One pair of encoders in 256 share a tag.
            let tag = train_for_tag("model", 0);
            assert!((1..4).any(|seed| train_for_tag("other", seed) != tag));
            out
        });
        for name in ["model", "other"] {
            scratch.copy(trained.join(name), name);
        }
        scratch
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn write_lines(&self, name: &str, lines: impl IntoIterator<Item = impl ToString>) {
        self.write(name, lines.into_iter().map(|line| line.to_string() + "\n").collect::<String>());
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a directory's files.
    pub(crate) fn copy(&self, from: impl AsRef<Path>, to: &str) {
        for entry in fs::read_dir(self.path(from)).unwrap().flatten() {
            self.write(
                &format!("{to}/{}", entry.file_name().display()),
                fs::read(entry.path()).unwrap(),
            );
        }
    }

    /// The first test rows, as JSON objects.
    pub(crate) fn rows(&self, count: usize) -> Vec<Value> {
        let text = self.read("test.csv");
        let (header, rows) = text.split_once('\n').unwrap();
        let cell = |cell: &str| cell.parse::<i64>().map_or_else(|_| Value::from(cell), Value::from);
        rows.lines()
            .take(count)
            .map(|row| header.split(',').zip(row.split(',').map(cell)).collect())
            .collect()
    }

    /// Writes `count` samples, going round the test rows.
    pub(crate) fn write_samples(&self, name: &str, count: usize) {
        let text = self.read("test.csv");
        self.write_lines(
            name,
            text.lines().take(1).chain(text.lines().skip(1).cycle().take(count)),
        );
    }

    pub(crate) fn id(&self, bundle: &str) -> String {
        self.ok(&format!("inspect {bundle} --json")).json()["id"].as_str().unwrap().to_owned()
    }

    /// What `edge --status` says of a spool, or null.
    pub(crate) fn status(&self, spool: &str) -> Value {
        serde_json::from_str(&self.run(&format!("edge --spool {spool} --status")).out)
            .unwrap_or_default()
    }

    pub(crate) fn results(&self, cloud: &Server) -> Vec<Value> {
        self.ok(&format!("results --cloud {}", cloud.url)).lines()
    }

    /// Test rows whose keys are `prefix` and a number.
    pub(crate) fn keyed(&self, prefix: &str, count: usize) -> Vec<Value> {
        let rows = self.rows(count).into_iter().cycle().zip(0..count);
        let rekey = |(mut row, number): (Value, usize)| {
            row["id"] = format!("{prefix}{number}").into();
            row
        };
        rows.map(rekey).collect()
    }

    /// A shell script, in which `sidewire` is the program under test.
    pub(crate) fn script(&self, script: &str) -> Command {
        let (mut command, programs) = (Command::new("bash"), Path::new(PROGRAM).parent().unwrap());
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        command.args(["-ec", script]).current_dir(&self.0).env("PATH", path).stdin(Stdio::null());
        command
    }

    pub(crate) fn shell(&self, script: &str) -> Outcome {
        Outcome::of(&mut self.script(script))
    }

    /// Writes past a limit on file size fail, as on a full disk, instead of ending the process.
    fn command(&self, line: &str) -> Command {
        self.script(&format!("set -f; trap '' XFSZ; exec sidewire {line}"))
    }

    pub(crate) fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Outcome {
        self.run(line).ok()
    }

    pub(crate) fn spawn(&self, line: &str) -> Process {
        Process::spawn(self.command(line))
    }

    /// A cloud on a free port, with `model` and `cloud.db` unless the flags name others.
    pub(crate) fn cloud(&self, flags: &str) -> Server {
        let usual = [("--model", "model"), ("--store", "cloud.db"), ("--listen", "127.0.0.1:0")];
        let unset = usual.iter().filter(|(flag, _)| !flags.split(' ').any(|word| word == *flag));
        let usual: String = unset.map(|(flag, value)| format!("{flag} {value} ")).collect();
        Server::new(self.spawn(&format!("cloud {usual}{flags}")), "listening on ")
    }

    /// A cloud that holds the side rows of `test.csv`.
    pub(crate) fn loaded_cloud(&self, flags: &str) -> Server {
        let cloud = self.cloud(flags);
        self.ok(&format!("side test.csv --key id --cloud {}", cloud.url));
        cloud
    }

    /// What Chromium shows of a page at a phone's width.
    pub(crate) fn browse(&self, html: &str) -> Value {
        let probe = "<script>addEventListener('load', () => parent.postMessage(JSON.stringify({
            text: document.body.innerText, attacked: 'attacked' in window,
            plots: [...document.querySelectorAll('svg')].filter(svg => svg.getBoundingClientRect().width > 300).length,
            overflow: document.documentElement.scrollWidth > innerWidth,
            faint_marks: new Set([...document.querySelectorAll('svg [opacity=\"0.55\"]')].map(mark =>
                mark.tagName + mark.getAttribute('fill') + mark.getAttribute('stroke'))).size,
            overlaps: [...document.querySelectorAll('svg')].flatMap(svg => {
                const texts = [...svg.querySelectorAll('text')].filter(text => text.textContent.trim());
                const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
                return texts.filter((a, at) => texts.slice(0, at).some(b => meet(a.getBoundingClientRect(), b.getBoundingClientRect())));
            }).map(text => text.textContent.trim()),
            outside: document.querySelectorAll('[src], link[href]').length}), '*'))</script>";
        self.write("page.html", format!("{html}{probe}"));
        self.write("phone.html", "<script>onmessage = seen => document.body.textContent = 'SEEN' + seen.data + 'SEEN'</script><body><iframe src=page.html width=375 height=700></iframe>");
        let dom = self.shell(
            "chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
             --disable-background-networking --disable-component-update --user-data-dir=browser \
             --virtual-time-budget=3000 --dump-dom file://$PWD/phone.html",
        );
        let seen = dom.ok().out.rsplit("SEEN").nth(1).unwrap().to_owned();
        serde_json::from_str(&seen.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
            .unwrap()
    }
}

/// The edge's usual flags, for the cloud at `url`.
pub(crate) fn edge(url: &str, flags: &str) -> String {
    let usual = [
        ("--model", "model"),
        ("--spool", "spool"),
        ("--device", "pump"),
        ("--max-backoff", "200ms"),
    ];
    let unset = usual.iter().filter(|(flag, _)| !flags.contains(&format!("{flag} ")));
    let usual: String = unset.map(|(flag, value)| format!("{flag} {value} ")).collect();
    format!("edge --cloud {url} {usual}{flags}")
}

/// The `sh` blocks of a page of the manual.
pub(crate) fn shell_blocks(page: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

pub(crate) fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
