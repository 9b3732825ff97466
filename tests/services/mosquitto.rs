//! A real broker, on loopback.

use serde_json::Value;

use crate::support::{Process, Scratch, free_port, has};

/// It writes its queues to disk as they change, and drops nothing from them.
const DURABLE: &str = "persistence true\nautosave_on_changes true\nautosave_interval 1\n\
                       max_queued_messages 0\nmax_inflight_messages 200";

pub(crate) struct Mosquitto {
    pub(crate) process: Process,
    pub(crate) port: u16,
}

fn launch(scratch: &Scratch) -> Process {
    let process =
        Process::spawn(scratch.script("PATH=$PATH:/usr/sbin; exec mosquitto -c mosquitto.conf"));
    process.logs(" running");
    process
}

impl Mosquitto {
    /// `settings` are its listener's.
    pub(crate) fn with(scratch: &Scratch, settings: &str) -> Option<Self> {
        let port = free_port();
        // Started by root, it would become a user who cannot read the scratch directory.
        scratch.write(
            "mosquitto.conf",
            format!("user root\n{DURABLE}\nlistener {port} 127.0.0.1\n{settings}\n"),
        );
        let is_installed =
            has("PATH=$PATH:/usr/sbin; command -v mosquitto && command -v mosquitto_pub");
        is_installed.then(|| Self { process: launch(scratch), port })
    }

    pub(crate) fn start(scratch: &Scratch) -> Option<Self> {
        Self::with(scratch, "allow_anonymous true")
    }

    pub(crate) fn restart(&mut self, scratch: &Scratch) {
        self.process = launch(scratch);
    }

    pub(crate) fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    /// Returns once the broker has acknowledged them all at QoS 1.
    pub(crate) fn publish(
        &self,
        scratch: &Scratch,
        topic: &str,
        messages: impl IntoIterator<Item = Value>,
    ) {
        scratch.write_lines("messages", messages);
        scratch
            .shell(&format!(
                "mosquitto_pub -h 127.0.0.1 -p {} -q 1 -t '{topic}' -l < messages",
                self.port
            ))
            .ok();
    }

    /// It has a session at the broker from the start, so it misses nothing.
    pub(crate) fn subscribe(&self, scratch: &Scratch, filter: &str) -> Process {
        let line =
            format!("mosquitto_sub -h 127.0.0.1 -p {} -q 1 -c -i reader -t '{filter}'", self.port);
        scratch.shell(&format!("{line} -E")).ok();
        Process::spawn(scratch.script(&format!("exec {line}")))
    }
}
