//! Frames over HTTP, and the messages of LoRaWAN's network servers.

mod lorawan;
mod routes;

pub(crate) use lorawan::Ports;
pub(super) use lorawan::{Content, NetworkServer, arrival};
pub(crate) use routes::FrameRoutes;
