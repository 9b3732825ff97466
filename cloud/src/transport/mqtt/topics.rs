//! What is subscribed to, and what a message's topic says of it.

use sidewire_model::frame::MOST_BYTES;
use sidewire_service::mqtt::{Broker, level_text};

use crate::transport::frames::{Content, NetworkServer, Ports, arrival};

pub(super) fn usual_filters(broker: &Broker) -> Vec<String> {
    let servers = ["v3/+/devices/+/+", "application/+/device/+/event/+"];
    std::iter::once(broker.frames_topic("+")).chain(servers.map(String::from)).collect()
}

/// It goes by the topic's end, since a bridge or a server's settings may put anything in front.
pub(super) fn read(topic: &str, payload: &[u8], ports: &Ports) -> Content {
    let levels: Vec<&str> = topic.split('/').collect();
    let content = match levels[..] {
        [.., "v3", _, "devices", _, "up"] => NetworkServer::ThingsStack.read(payload, ports),
        [.., "event", "up"] => NetworkServer::ChirpStack.read(payload, ports),
        [.., device, "frames"] => {
            Content::Frame(arrival(&level_text(device), payload.into(), None))
        }
        _ => Content::OtherEvent,
    };
    match content {
        // Refused here, so that it takes no room in the queue.
        Content::Frame(frame) if frame.bytes.len() + frame.device.len() > 2 * MOST_BYTES => {
            Content::Bad(format!("on {topic:.200}: its frame or its device's name is too long"))
        }
        Content::Bad(cause) => Content::Bad(format!("on {topic:.200}: {cause:.1000}")),
        content => content,
    }
}
