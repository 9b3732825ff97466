//! A store in PostgreSQL, which replicas share. `schema.sql` has its tables.

mod connection;
mod frames;
mod kept;
mod partitions;
mod results;
mod server;
mod side;
mod store;
mod text;

pub(crate) use server::Server;
pub(crate) use store::Postgres;
