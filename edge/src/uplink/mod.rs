//! The ways to the cloud. Each does the I/O that `decisions` asks for.

mod grpc;
mod mqtt;

pub(crate) use grpc::GrpcUplink;
pub(crate) use mqtt::MqttUplink;
use sidewire_data::Time;
use tokio::time::Instant;

use crate::decisions::Now;

fn now() -> Now {
    Now { instant: Instant::now(), clock: Time::now().millis() }
}
