//! The server's address, and one connection to it.

use std::{
    path::Path,
    sync::{Arc, Once},
    time::Duration,
};

use redis::{Client, RedisResult, Script, TlsCertificates, cmd, pipe};
use sidewire_service::{BadInput, tls_advice};

use crate::{
    error::{Error, Result},
    store::contract::{FORMAT_VERSION, too_new},
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// What the promise "acknowledged means durable" needs of the server.
const SETTINGS: [(&str, &str); 4] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
    ("maxmemory-policy", "noeviction"),
];
/// The most that a probe writes.
const PROBE_BYTES: usize = 4 << 20;

pub(crate) struct Server {
    client: Client,
    prefix: String,
}

impl Server {
    /// Fails for a bad address or a newer format. A server that is down may yet come up.
    pub(crate) fn open(url: &str, name: &str, authority: Option<&Path>) -> Result<Self, BadInput> {
        // The address may hold a password, so the message does not repeat it.
        let mut client = Client::open(url).map_err(|_| {
            BadInput("--store must be a file, or redis[s]://[:PASSWORD@]HOST:PORT".into())
        })?;
        if let Some(path) = authority {
            let fault = |cause: &dyn std::fmt::Display| {
                BadInput(format!("--store-ca {}: {cause}", path.display()))
            };
            let pem = std::fs::read(path).map_err(|error| fault(&error))?;
            let trust = TlsCertificates { client_tls: None, root_cert: Some(pem) };
            client = Client::build_with_tls(url, trust).map_err(|error| fault(&error))?;
        }
        let server = Self { client, prefix: format!("{{{name}}}:") };
        match server.connect() {
            Ok((_, version)) if version > FORMAT_VERSION => Err(BadInput(too_new(version))),
            _ => Ok(server),
        }
    }

    /// A connection and the store's format version. It writes nothing, so it works on a full server.
    fn connect(&self) -> RedisResult<(redis::Connection, u32)> {
        static WARNED: Once = Once::new();
        let mut connection = self.client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        let format = format!("{}format", self.prefix);
        let version: Option<u32> = cmd("GET").arg(format).query(&mut connection)?;
        WARNED.call_once(|| warn_of_settings(&mut connection));
        Ok((connection, version.unwrap_or(0)))
    }
}

fn warn_of_settings(connection: &mut redis::Connection) {
    for (name, needed) in SETTINGS {
        match cmd("CONFIG").arg("GET").arg(name).query::<(String, String)>(connection) {
            Ok((_, value)) if value == needed => {}
            Ok((_, value)) => tracing::warn!(
                "the store has `{name} {value}`, so it can lose acknowledged results. \
                 Set `{name} {needed}`"
            ),
            Err(_) => tracing::warn!(
                "the store does not show its settings. Durable results need `{name} {needed}`"
            ),
        }
    }
}

fn failure(error: redis::RedisError) -> Error {
    let cause = error.to_string();
    Error::Store(match tls_advice(&cause) {
        Some(_) if cause.contains("UnknownIssuer") => format!("{cause}. Pass --store-ca"),
        Some(advice) => format!("{cause}. {advice}"),
        None => cause,
    })
}

pub(super) struct Connection {
    server: Arc<Server>,
    open: Option<redis::Connection>,
    /// The size of a write that failed, until a probe of that size succeeds.
    failed_bytes: Option<usize>,
}

impl Connection {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self { server, open: None, failed_bytes: None }
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", self.server.prefix)
    }

    /// Every call is safe to repeat, so one that finds its connection closed is tried on a new one.
    pub(super) fn call<T>(
        &mut self,
        call: impl Fn(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T> {
        let reused = self.open.is_some();
        let mut connection = match self.open.take() {
            Some(connection) => connection,
            None => match self.server.connect().map_err(failure)? {
                (connection, ..=FORMAT_VERSION) => connection,
                (_, version) => return Err(Error::Store(too_new(version))),
            },
        };
        match call(&mut connection) {
            Ok(value) => {
                self.open = Some(connection);
                Ok(value)
            }
            Err(error) if reused && error.is_connection_dropped() => self.call(call),
            Err(error) => Err(failure(error)),
        }
    }

    /// As [`Self::call`], for one that adds about `bytes`.
    pub(super) fn add<T>(
        &mut self,
        bytes: usize,
        call: impl Fn(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T> {
        self.call(call).inspect_err(|_| self.failed_bytes = self.failed_bytes.max(Some(bytes)))
    }

    /// A script that starts with `common.lua`. Its one key is the prefix of all the others.
    pub(super) fn script(body: &str) -> Script {
        let common = include_str!("common.lua");
        Script::new(&format!("local FORMAT_VERSION = {FORMAT_VERSION}\n{common}\n{body}"))
    }

    pub(super) fn probe(&mut self) -> Result<()> {
        if let Some(bytes) = self.failed_bytes {
            let mut trial = pipe();
            let padding = vec![0u8; bytes.min(PROBE_BYTES)];
            trial.atomic().set(self.key("probe"), padding).del(self.key("probe"));
            self.call(|server| trial.exec(server))?;
            self.failed_bytes = None;
        }
        let prefix = self.key("");
        let claim = Self::script("claim(ARGV[1])");
        self.call(|server| claim.key(&prefix).arg(new_history()).invoke(server))
    }
}

/// The name that a store takes if it has none.
pub(super) fn new_history() -> u64 {
    rand::random_range(1..1 << 40)
}
