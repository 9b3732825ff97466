//! The server's address, and the opening of a connection to it.

use std::{error::Error as _, path::Path, sync::Once, time::Duration};

use sidewire_service::{BadInput, client_tls, tls_advice};
use tokio::runtime::Handle;
use tokio_postgres::{
    Client, Config,
    config::{SslMode, TargetSessionAttrs},
    error::SqlState,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::text::quoted;
use crate::{
    error::{Error, Result},
    store::contract::{FORMAT_VERSION, too_new},
};

/// For each host of the address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For one statement, and for a whole connection to open.
const TIMEOUT: Duration = Duration::from_secs(20);
/// PostgreSQL cuts a longer name short, so two stores could become one.
const NAME_BYTES: usize = 63;
/// The number of the advisory lock under which a replica creates the tables.
const CREATING: i64 = 0x5369_6465_7769_7265;

pub(crate) struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    /// As an identifier.
    schema: String,
    /// Drives the connections, on a thread of its own. Their users block.
    runtime: Handle,
}

/// Why a connection did not open.
enum Refusal {
    /// The operator has to act.
    Wrong(String),
    Down(Error),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = match (error.as_db_error(), error.source()) {
            // Its details can quote a row.
            (Some(said), _) => said.message().to_owned(),
            (None, Some(source)) => format!("{error}: {source}"),
            (None, None) => error.to_string(),
        };
        Self::Store(match tls_advice(&cause) {
            Some(_) if cause.contains("UnknownIssuer") => format!("{cause}. Pass --store-ca"),
            Some(advice) => format!("{cause}. {advice}"),
            None => cause,
        })
    }
}

impl From<tokio_postgres::Error> for Refusal {
    fn from(error: tokio_postgres::Error) -> Self {
        let mistakes = [
            SqlState::INVALID_PASSWORD,
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
            SqlState::INVALID_CATALOG_NAME,
            SqlState::INSUFFICIENT_PRIVILEGE,
            SqlState::DUPLICATE_TABLE,
            SqlState::UNDEFINED_COLUMN,
        ];
        match error.as_db_error().filter(|said| mistakes.contains(said.code())) {
            Some(said) => Self::Wrong(format!("the store refuses: {}", said.message())),
            None => Self::Down(error.into()),
        }
    }
}

impl Server {
    /// Fails for a bad address, login or format. A server that is down may yet come up.
    pub(crate) fn open(url: &str, name: &str, authority: Option<&Path>) -> Result<Self, BadInput> {
        // The certificate and the host's name are checked whenever there is TLS.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        // The address may hold a password, so the message does not repeat it.
        let mut config: Config = url.parse().map_err(|_| {
            BadInput("--store must be postgres://USER[:PASSWORD]@HOST[:PORT][,HOST…]/DATABASE[?sslmode=require]".into())
        })?;
        if !(1..=NAME_BYTES).contains(&name.len()) || name.contains('\0') {
            return Err(BadInput(format!(
                "--store-name must have 1 to {NAME_BYTES} bytes for PostgreSQL"
            )));
        }
        let has_tls = authority.is_some() || config.get_ssl_mode() == SslMode::Require;
        config.ssl_mode(if has_tls { SslMode::Require } else { SslMode::Disable });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(CONNECT_TIMEOUT).application_name("sidewire");
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }

        let failed = |error: std::io::Error| BadInput(error.to_string());
        let threads = sidewire_service::threads(1).map_err(failed)?;
        let runtime = threads.handle().clone();
        let thread = std::thread::Builder::new().name("postgres".into());
        thread.spawn(move || threads.block_on(std::future::pending::<()>())).map_err(failed)?;

        let tls = MakeRustlsConnect::new(client_tls("the store", authority)?);
        let server = Self { config, tls, schema: quoted(name), runtime };
        match server.wait(server.try_connect()) {
            Ok(Err(Refusal::Wrong(cause))) => Err(BadInput(cause)),
            _ => Ok(server),
        }
    }

    /// Blocks until `work` is done, or for too long.
    pub(super) fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let _timers = self.runtime.enter();
        // The caller may be a task, whose turn never ends while it blocks here.
        let timed = tokio::task::unconstrained(tokio::time::timeout(TIMEOUT, work));
        futures_executor::block_on(timed).map_err(|_| Error::store("it did not answer in time"))
    }

    pub(super) fn connect(&self) -> Result<Client> {
        self.wait(self.try_connect())?.map_err(|refusal| match refusal {
            Refusal::Wrong(cause) => Error::Store(cause),
            Refusal::Down(error) => error,
        })
    }

    async fn try_connect(&self) -> Result<Client, Refusal> {
        static WARNED: Once = Once::new();
        let (client, connection) = self.config.connect(self.tls.clone()).await?;
        self.runtime.spawn(connection);
        // A replica that hangs in a transaction would hold up the others.
        let settings = format!(
            "SET search_path = {}; SET default_transaction_isolation = 'read committed';
             SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off;
             SELECT set_config('synchronous_commit', 'on', false)
               WHERE current_setting('synchronous_commit') = 'off'",
            self.schema
        );
        client.batch_execute(&settings).await?;
        let syncs: String = client.query_one("SHOW fsync", &[]).await?.try_get(0)?;
        if syncs != "on" {
            WARNED.call_once(|| {
                tracing::warn!("the store has `fsync = off`, so it can lose acknowledged results")
            });
        }

        if !has_tables(&client).await? {
            self.create_tables(&client).await?;
        }
        match client.query_one("SELECT format FROM head", &[]).await?.try_get::<_, i32>(0)? as u32 {
            ..=FORMAT_VERSION => Ok(client),
            version => Err(Refusal::Wrong(too_new(version))),
        }
    }

    async fn create_tables(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        // Taken outside the transaction, which then sees what another replica has just made.
        client.batch_execute(&format!("SELECT pg_advisory_lock({CREATING})")).await?;
        if !has_tables(client).await? {
            // An administrator may have made the schema, for a user who cannot.
            let schema_exists: bool =
                client.query_one("SELECT current_schema() IS NOT NULL", &[]).await?.try_get(0)?;
            let schema = if schema_exists {
                String::new()
            } else {
                format!("CREATE SCHEMA {};", self.schema)
            };
            let tables = include_str!("schema.sql");
            let head = format!("INSERT INTO head (format) VALUES ({FORMAT_VERSION})");
            client.batch_execute(&format!("BEGIN; {schema} {tables} {head}; COMMIT")).await?;
        }
        client.batch_execute(&format!("SELECT pg_advisory_unlock({CREATING})")).await
    }
}

async fn has_tables(client: &Client) -> Result<bool, tokio_postgres::Error> {
    client.query_one("SELECT to_regclass('head') IS NOT NULL", &[]).await?.try_get(0)
}
