//! `--store`: which store it names, and connections to it.

use std::{path::Path, sync::Arc};

use sidewire_service::BadInput;

use super::{
    contract::Store,
    postgres::{self, Postgres},
    redis::{self, Redis},
    sqlite::{Sqlite, StoreFile},
};
use crate::error::Result;

pub(crate) enum Address {
    Sqlite(Arc<StoreFile>),
    Redis(Arc<redis::Server>),
    Postgres(Arc<postgres::Server>),
}

impl Address {
    /// Creates, checks or upgrades the store. A server that is down is no failure: it may come up.
    /// `name` is the store's on a server, and `authority` is the one that signed its certificate.
    pub(crate) fn open(
        store: &str,
        name: &str,
        authority: Option<&Path>,
    ) -> Result<Self, BadInput> {
        if store.starts_with("postgres://") || store.starts_with("postgresql://") {
            Ok(Self::Postgres(Arc::new(postgres::Server::open(store, name, authority)?)))
        } else if store.contains("://") {
            Ok(Self::Redis(Arc::new(redis::Server::open(store, name, authority)?)))
        } else {
            Ok(Self::Sqlite(Arc::new(StoreFile::open(store.as_ref())?)))
        }
    }

    pub(crate) fn connect(&self) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::Sqlite(file) => Box::new(Sqlite::connect(Arc::clone(file))?),
            Self::Redis(server) => Box::new(Redis::new(Arc::clone(server))),
            Self::Postgres(server) => Box::new(Postgres::new(Arc::clone(server))),
        })
    }
}
