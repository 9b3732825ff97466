//! `--store`: which store it names, and connections to it.

use std::{path::Path, sync::Arc};

use sidewire_service::BadInput;

use super::{
    contract::Store,
    redis::{Redis, Server},
    sqlite::{Sqlite, StoreFile},
};
use crate::error::Result;

pub(crate) enum Address {
    Sqlite(Arc<StoreFile>),
    Redis(Arc<Server>),
}

impl Address {
    /// Creates, checks or upgrades the store. A server that is down is no failure: it may come up.
    /// `name` starts a server's keys, and `authority` is the one that signed its certificate.
    pub(crate) fn open(
        store: &str,
        name: &str,
        authority: Option<&Path>,
    ) -> Result<Self, BadInput> {
        if store.contains("://") {
            Ok(Self::Redis(Arc::new(Server::open(store, name, authority)?)))
        } else {
            Ok(Self::Sqlite(Arc::new(StoreFile::open(store.as_ref())?)))
        }
    }

    pub(crate) fn connect(&self) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::Sqlite(file) => Box::new(Sqlite::connect(Arc::clone(file))?),
            Self::Redis(server) => Box::new(Redis::new(Arc::clone(server))),
        })
    }
}
