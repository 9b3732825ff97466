//! Messages that have left the broker. Each is acknowledged once what it holds is durable.
//!
//! The inbox outlasts a connection, since the broker never sends a message of QoS 0 again.

use std::{sync::Arc, time::Duration};

use rumqttc::{AsyncClient, ManualAck};
use sidewire_service::Backoff;
use tokio::sync::mpsc;

use crate::{ingest::Frames, store::Arrival};

/// Past this many, the broker is no longer read from.
pub(super) const WAITING_MESSAGES: usize = 1 << 14;
const MESSAGES_AT_ONCE: usize = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Message {
    /// `None` for a message that is bad or ignored. MQTT wants those acknowledged in their turn too.
    pub(super) frame: Option<Arrival>,
    /// `None` at QoS 0.
    pub(super) acknowledgement: Option<ManualAck>,
    /// Of the connection that brought it. If that has ended, the broker sends the message again.
    pub(super) client: AsyncClient,
}

/// Runs until the inbox is closed and empty.
pub(super) async fn store_messages(frames: Arc<Frames>, mut inbox: mpsc::Receiver<Message>) {
    let mut messages = Vec::new();
    while inbox.recv_many(&mut messages, MESSAGES_AT_ONCE).await > 0 {
        let arrivals: Vec<Arrival> =
            messages.iter_mut().filter_map(|message| message.frame.take()).collect();
        let mut backoff = Backoff::new(LONGEST_WAIT);
        let mut has_warned = false;
        while let Err(error) = frames.receive(&arrivals, None).await {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("frames from the broker wait, and are not acknowledged: {error}");
            }
            backoff.wait().await;
        }
        for Message { acknowledgement, client, .. } in messages.drain(..) {
            if let Some(acknowledgement) = acknowledgement {
                client.try_manual_ack(acknowledgement).ok();
            }
        }
    }
}
