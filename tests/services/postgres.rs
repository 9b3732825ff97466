//! Replicas that share a real PostgreSQL server.

use std::{fs, process::Command};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    security::certify,
    support::{Outcome, Process, ROOT, Scratch, edge, eventually, field, free_port, has, until},
};

/// Every commit waits for a standby.
const SYNCHRONOUS: &str = "-c synchronous_standby_names=*";

pub(crate) struct Postgres {
    process: Process,
    pub(crate) port: u16,
    settings: String,
    directory: TempDir,
}

fn launch(directory: &TempDir, port: u16, settings: &str, primary: Option<u16>) -> Process {
    // Just after a crash, the old server's memory can still be in use.
    eventually("the server starts", || {
        let mut command = Command::new(format!("{ROOT}/tests/support/postgres.sh"));
        command.arg(directory.path()).arg(port.to_string()).args(settings.split_whitespace());
        command.envs(primary.map(|port| ("PRIMARY_PORT", port.to_string())));
        let mut process = Process::spawn(command);
        let is_ready = |process: &Process| process.log().contains("is ready to accept");
        until("the server is ready", || is_ready(&process) || !process.is_running());
        is_ready(&process).then_some(process)
    })
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike a kill, it frees the server's shared memory.
        if self.process.is_running() {
            Command::new("kill").args(["-QUIT", &self.process.id().to_string()]).status().unwrap();
            self.process.finish();
        }
    }
}

impl Postgres {
    fn launch(directory: TempDir, port: u16, settings: &str, primary: Option<u16>) -> Self {
        let process = launch(&directory, port, settings, primary);
        Self { process, port, settings: settings.to_owned(), directory }
    }

    fn with(directory: TempDir, settings: &str) -> Option<Self> {
        has("pg_basebackup --version").then(|| Self::launch(directory, free_port(), settings, None))
    }

    pub(crate) fn start() -> Option<Self> {
        Self::with(tempfile::tempdir().unwrap(), "")
    }

    /// `kill -9`, of each of its processes.
    pub(crate) fn kill(&mut self) {
        let id = self.process.id();
        let script = format!("kill -STOP {id}; pkill -KILL -P {id}");
        Command::new("bash").args(["-c", &script]).status().unwrap();
        self.process.kill();
    }

    pub(crate) fn restart(&mut self) {
        self.process = launch(&self.directory, self.port, &self.settings, None);
    }

    fn url(&self) -> String {
        format!("postgres://sidewire@127.0.0.1:{}/postgres", self.port)
    }

    pub(crate) fn flag(&self) -> String {
        format!("--store {}", self.url())
    }

    /// As `each_store` gives the others.
    pub(crate) fn named(&self) -> (&'static str, String) {
        ("postgres", self.flag())
    }

    #[track_caller]
    pub(crate) fn sql(&self, sql: &str) -> String {
        let mut psql = Command::new("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, &self.url()]);
        Outcome::of(&mut psql).ok().out.trim_end().to_owned()
    }
}

/// A primary and its synchronous standby.
pub(crate) struct Pair {
    primary: Postgres,
    standby: Postgres,
    flag: String,
}

impl Pair {
    pub(crate) fn start() -> Option<Self> {
        let primary = Postgres::with(tempfile::tempdir().unwrap(), SYNCHRONOUS)?;
        let standby = Self::follow(&primary, free_port());
        let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port, primary.port);
        Some(Self {
            primary,
            standby,
            flag: format!("--store postgres://sidewire@{hosts}/postgres"),
        })
    }

    fn follow(primary: &Postgres, port: u16) -> Postgres {
        Postgres::launch(tempfile::tempdir().unwrap(), port, SYNCHRONOUS, Some(primary.port))
    }

    pub(crate) fn flag(&self) -> String {
        self.flag.clone()
    }

    /// Kills the primary, promotes the standby, and gives it a new standby in the primary's place.
    pub(crate) fn fail_over(&mut self) {
        self.primary.kill();
        assert_eq!(self.standby.sql("SELECT pg_promote()"), "t");
        let standby = Self::follow(&self.standby, self.primary.port);
        self.primary = std::mem::replace(&mut self.standby, standby);
    }
}

#[test]
fn results_are_plain_columns_and_users_text_stays_text() {
    let scratch = Scratch::with_bundles();
    let Some(postgres) = Postgres::start() else { return };
    let cloud = scratch.loaded_cloud(&format!("{} --store-name 'Fleet\";--'", postgres.flag()));
    let printed = scratch.ok(&edge(&cloud.url, "--input test.csv --key id")).lines();

    let results = "\"Fleet\"\";--\".results";
    let select = format!("SELECT device, key, label, basis FROM {results} ORDER BY id");
    let expected = printed.iter().map(|line| {
        format!("pump|{}|{}|both", line["key"].as_str().unwrap(), line["label"].as_str().unwrap())
    });
    assert_eq!(postgres.sql(&select), expected.collect::<Vec<_>>().join("\n"));

    let keys = ["'); DROP TABLE head; --", "a\0b", "a\u{e000}0b"];
    let mut rows = scratch.rows(3);
    rows.iter_mut().zip(keys).for_each(|(row, key)| row["id"] = json!(key));
    scratch.write_lines("odd.jsonl", rows);
    scratch.ok(&format!("side odd.jsonl --key id --cloud {}", cloud.url));
    scratch.ok(&edge(&cloud.url, "--input odd.jsonl --key id"));
    let stored = &scratch.results(&cloud)[2000..];
    assert_eq!(field(stored, "key"), keys);
    assert_eq!(field(stored, "basis"), ["both"; 3]);
}

#[test]
fn while_the_server_is_down_nothing_is_acknowledged_and_replicas_share_side_rows_after() {
    let scratch = Scratch::with_bundles();
    let Some(mut postgres) = Postgres::start() else { return };
    let (first, second) = (scratch.loaded_cloud(&postgres.flag()), scratch.cloud(&postgres.flag()));
    let ask = json!({ "code": "88", "key": "r04435" }).to_string();
    let before = second.http("/v1/infer", Some(&ask), None);
    let mut agent = scratch.spawn(&edge(&first.url, "--input - --key id"));
    agent.logs("connected");

    postgres.kill();
    until("not ready", || first.http("/v2/health/ready", None, None).0 == 503);
    agent.send(&scratch.rows(1)[0]);
    agent.logs("the store failed");
    assert_eq!(scratch.status("spool")["depth"], 1);
    postgres.restart();
    assert_eq!(field(&agent.finish().ok().lines(), "basis"), ["both"]);

    let mut row = scratch.rows(2000).pop().unwrap();
    row["id"] = "r04435".into();
    scratch.write_lines("row.jsonl", [row]);
    scratch.ok(&format!("side row.jsonl --key id --cloud {}", first.url));
    let after = first.http("/v1/infer", Some(&ask), None);
    assert_ne!(before, after);
    until("the other replica sees the row", || second.http("/v1/infer", Some(&ask), None) == after);
}

#[test]
fn retention_drops_whole_partitions() {
    let scratch = Scratch::with_bundles();
    let Some(postgres) = Postgres::start() else { return };
    let cloud = scratch.cloud(&format!("{} --results-retention 1s", postgres.flag()));
    let partitions = "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'results%'";
    for flags in ["", "--again"] {
        scratch.ok(&edge(&cloud.url, &format!("--input test.csv --no-results {flags}")));
        until("every partition has gone", || postgres.sql(partitions) == "0");
        assert!(scratch.results(&cloud).is_empty());
    }
    assert_eq!(cloud.metric("results_total{basis=\"side_missing\"}"), 4000.0);
}

#[test]
fn after_a_restore_the_device_counts_its_loss_and_an_old_cursor_is_refused() {
    let scratch = Scratch::with_bundles();
    let Some(postgres) = Postgres::start() else { return };
    let cloud = scratch.cloud(&postgres.flag());
    scratch.write_samples("few.csv", 20);
    let send = || scratch.ok(&edge(&cloud.url, "--input few.csv --again"));
    send();
    scratch.shell(&format!("pg_dump {} > backup.sql", postgres.url())).ok();
    send();
    let cursor = field(&scratch.results(&cloud), "cursor").pop().unwrap();

    let restore = format!(
        "psql -Xq -1 -v ON_ERROR_STOP=1 -c 'DROP SCHEMA sidewire CASCADE' -f backup.sql {}",
        postgres.url()
    );
    // It can meet a write of the cloud's in a deadlock, and is then undone.
    until("it is restored", || scratch.shell(&restore).status == Some(0));
    send();
    send();
    assert_eq!(scratch.status("spool")["lost"], 20);
    assert_eq!(scratch.results(&cloud).len(), 60);
    let resumed = scratch.run(&format!("results --cloud {} --cursor {cursor}", cloud.url));
    resumed.refused(&["cursor"]);
}

#[test]
fn a_server_is_reached_over_tls_only_if_its_authority_is_trusted() {
    let (scratch, directory) = (Scratch::with_bundles(), tempfile::tempdir().unwrap());
    certify(&scratch, "ca", &["server"]);
    scratch.shell("chmod 600 server.key").ok();
    for name in ["server.pem", "server.key"] {
        fs::copy(scratch.path(name), directory.path().join(name)).unwrap();
    }
    let tls = "-c ssl=on -c ssl_cert_file=../server.pem -c ssl_key_file=../server.key";
    let Some(postgres) = Postgres::with(directory, tls) else { return };

    let store = format!("{}?sslmode=verify-full", postgres.flag());
    assert!(scratch.cloud(&store).process.logs("not ready").contains("--store-ca"));
    let cloud = scratch.loaded_cloud(&format!("{store} --store-ca ca.pem"));
    scratch.ok(&edge(&cloud.url, "--input test.csv --key id"));
    assert_eq!(field(&scratch.results(&cloud), "basis"), ["both"; 2000]);
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                       WHERE application_name = 'sidewire'";
    assert_eq!(postgres.sql(encrypted), "t");
}

#[test]
fn a_wrong_login_or_a_newer_format_is_refused_at_the_start_without_the_password() {
    let scratch = Scratch::with_bundles();
    let Some(postgres) = Postgres::start() else { return };
    let start =
        |url: &str| scratch.run(&format!("cloud --model model --listen 127.0.0.1:0 --store {url}"));
    let stranger = start(&postgres.url().replace("sidewire@", "nobody:hunter2@"));
    assert!(!stranger.refused(&["nobody"]).log.contains("hunter2"));
    start(&format!("{}x", postgres.url())).refused(&["postgresx"]);

    scratch.cloud(&postgres.flag()).process.stop().ok();
    postgres.sql("UPDATE sidewire.head SET format = 99");
    start(&postgres.url()).refused(&["99"]);
}
