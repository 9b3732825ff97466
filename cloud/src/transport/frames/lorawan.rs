//! The JSON that The Things Stack and ChirpStack send, by webhook and by MQTT.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use sidewire_data::Time;

use crate::{
    metrics::{FrameOutcome, Metrics},
    store::Arrival,
};

/// `--frame-port`.
#[derive(Clone)]
pub(crate) struct Ports(pub(crate) Arc<[u8]>);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::transport) enum NetworkServer {
    ThingsStack,
    ChirpStack,
}

/// What a message holds.
#[derive(Debug, PartialEq)]
pub(in crate::transport) enum Content {
    Frame(Arrival),
    /// An uplink to this port, which is not ours.
    OtherPort(u32),
    OtherEvent,
    /// It cannot be read, for this reason.
    Bad(String),
}

/// A frame that was sent at `sent_at`, if that is known.
pub(in crate::transport) fn arrival(device: &str, bytes: Vec<u8>, sent_at: Option<i64>) -> Arrival {
    let time = sent_at.unwrap_or_else(|| Time::now().millis());
    Arrival { device: device.into(), bytes, time, is_timed: sent_at.is_some() }
}

impl Content {
    /// Counts it, unless it is a frame, which the core counts.
    pub(in crate::transport) fn count(&self, metrics: &Metrics) {
        match self {
            Self::Frame(_) => {}
            // Port 0 has only LoRaWAN's own commands.
            Self::OtherPort(0) => _ = metrics.frames(FrameOutcome::OtherPort).inc(),
            Self::OtherPort(port) => metrics.report_frame(FrameOutcome::OtherPort, || {
                format!("an uplink to the LoRaWAN port {port} is ignored. See --frame-port")
            }),
            Self::OtherEvent => _ = metrics.frames(FrameOutcome::OtherEvent).inc(),
            Self::Bad(cause) => {
                metrics.report_frame(FrameOutcome::Bad, || format!("a message is bad: {cause}"));
            }
        }
    }
}

#[derive(Deserialize)]
struct ThingsStackEvent {
    end_device_ids: EndDeviceIds,
    received_at: Option<String>,
    uplink_message: Option<UplinkMessage>,
}

#[derive(Deserialize)]
struct EndDeviceIds {
    device_id: String,
}

/// A field whose value is zero or empty is left out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UplinkMessage {
    f_port: u32,
    frm_payload: Option<String>,
    received_at: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChirpStackEvent {
    device_info: DeviceInfo,
    time: Option<String>,
    f_port: Option<u32>,
    data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceInfo {
    dev_eui: String,
}

/// What both servers say of an uplink.
struct Uplink {
    device: String,
    port: u32,
    /// In base64.
    payload: Option<String>,
    time: Option<String>,
}

impl Uplink {
    fn content(self, ports: &Ports) -> Result<Content, String> {
        if !ports.0.iter().any(|&ours| u32::from(ours) == self.port) {
            return Ok(Content::OtherPort(self.port));
        }
        let Some(payload) = self.payload.filter(|payload| !payload.is_empty()) else {
            return Ok(Content::OtherEvent);
        };
        let bytes = BASE64_STANDARD.decode(payload);
        let bytes = bytes.map_err(|error| format!("its payload is not base64: {error}"))?;
        let time = self.time.map(|time| time.parse().map(Time::millis)).transpose()?;
        Ok(Content::Frame(arrival(&self.device, bytes, time)))
    }
}

impl NetworkServer {
    /// `None` for any other event.
    fn uplink(self, json: &[u8]) -> serde_json::Result<Option<Uplink>> {
        Ok(match self {
            Self::ThingsStack => {
                let event: ThingsStackEvent = serde_json::from_slice(json)?;
                event.uplink_message.map(|uplink| Uplink {
                    device: event.end_device_ids.device_id,
                    port: uplink.f_port,
                    payload: uplink.frm_payload,
                    time: event.received_at.or(uplink.received_at),
                })
            }
            Self::ChirpStack => {
                let ChirpStackEvent { device_info, time, f_port, data } =
                    serde_json::from_slice(json)?;
                f_port.map(|port| Uplink { device: device_info.dev_eui, port, payload: data, time })
            }
        })
    }

    pub(in crate::transport) fn read(self, json: &[u8], ports: &Ports) -> Content {
        let name = if self == Self::ThingsStack { "The Things Stack" } else { "ChirpStack" };
        match self.uplink(json) {
            Ok(Some(uplink)) => uplink.content(ports).unwrap_or_else(Content::Bad),
            Ok(None) => Content::OtherEvent,
            Err(error) => Content::Bad(format!("it is not the JSON of {name}: {error}")),
        }
    }
}
