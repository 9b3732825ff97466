//! One connection, which is opened again after any failure.

use std::{collections::HashMap, sync::Arc};

use tokio_postgres::{Client, Row, Statement, types::ToSql};

use super::server::Server;
use crate::error::{Error, Result};

/// The most that a probe writes.
const PROBE_BYTES: usize = 1 << 20;

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// An open connection, and what holds only as long as it does. The server may have been restored since the last.
pub(super) struct Session {
    pub(super) server: Arc<Server>,
    pub(super) client: Client,
    statements: HashMap<String, Statement>,
    /// The oid of `head` when it last drew a name for the history that it writes. Restoring a dump changes that.
    pub(super) named_in: Option<u32>,
}

impl Session {
    /// `sql` holds no user's text.
    pub(super) fn statement(&mut self, sql: &str) -> Result<Statement> {
        if let Some(prepared) = self.statements.get(sql) {
            return Ok(prepared.clone());
        }
        let prepared = self.server.wait(self.client.prepare(sql))??;
        self.statements.insert(sql.to_owned(), prepared.clone());
        Ok(prepared)
    }

    pub(super) fn query(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let statement = self.statement(sql)?;
        Ok(self.server.wait(self.client.query(&statement, parameters))??)
    }

    pub(super) fn query_one(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Row> {
        self.query(sql, parameters)?
            .pop()
            .ok_or_else(|| Error::store("a row that it needs has gone"))
    }

    /// Returns how many rows it changed.
    pub(super) fn execute(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<u64> {
        let statement = self.statement(sql)?;
        Ok(self.server.wait(self.client.execute(&statement, parameters))??)
    }

    /// Statements that hold no user's text.
    pub(super) fn script(&self, sql: &str) -> Result<()> {
        Ok(self.server.wait(self.client.batch_execute(sql))??)
    }
}

pub(super) struct Connection {
    server: Arc<Server>,
    open: Option<Session>,
    /// The size of a write that failed, until a probe of that size succeeds.
    failed_bytes: Option<usize>,
}

impl Connection {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self { server, open: None, failed_bytes: None }
    }

    /// After a failure the connection is closed, which also undoes any transaction that `work` began.
    pub(super) fn call<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut session = match self.open.take().filter(|session| !session.client.is_closed()) {
            Some(session) => session,
            None => Session {
                client: self.server.connect()?,
                server: Arc::clone(&self.server),
                statements: HashMap::new(),
                named_in: None,
            },
        };
        let outcome = work(&mut session);
        if !matches!(outcome, Err(Error::Store(_))) {
            self.open = Some(session);
        }
        outcome
    }

    /// Commits `work`, which adds about `bytes`.
    pub(super) fn add<T>(
        &mut self,
        bytes: usize,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.call(|session| {
            session.script("BEGIN")?;
            let outcome = work(session)?;
            session.script("COMMIT")?;
            Ok(outcome)
        });
        outcome.inspect_err(|_| {
            self.open = None;
            self.failed_bytes = self.failed_bytes.max(Some(bytes));
        })
    }

    pub(super) fn probe(&mut self) -> Result<()> {
        let Some(bytes) = self.failed_bytes else {
            return self
                .call(|session| session.query_one("SELECT format FROM head", &[]).map(drop));
        };
        let padding = vec![0u8; bytes.min(PROBE_BYTES)];
        self.add(bytes, |session| {
            session.execute("INSERT INTO probe VALUES ($1)", &[&padding])?;
            session.execute("DELETE FROM probe", &[])
        })?;
        self.failed_bytes = None;
        Ok(())
    }
}
