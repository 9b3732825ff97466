//! The service `sidewire.v1.Sidewire`.

mod messages;
mod service;
mod stream;

pub(crate) use service::SidewireService;
pub(crate) use stream::Streams;
