//! `--mqtt`: frames from a broker, and results to it.
//!
//! The broker keeps a session under the cloud's client id while the cloud is away. Only one connection
//! may have an id, so replicas that share one take turns, by a lease in the store.

mod inbox;
mod results;
mod subscriptions;
mod topics;

use std::{sync::Arc, time::Duration};

use inbox::{Message, WAITING_MESSAGES, store_messages};
use results::{ResultPublisher, topic_of};
use rumqttc::{AsyncClient, Event, EventLoop, Packet, Publish};
use sidewire_service::{
    Backoff, BadInput,
    mqtt::{Broker, BrokerFailure, SessionOptions},
};
use subscriptions::Subscriptions;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::CancellationToken;

use super::frames::{Content, Ports};
use crate::{
    error::Result,
    ingest::{Frames, Notes, Results},
    metrics::Metrics,
};

/// A replica that stops renewing its lease loses it after this long.
const LEASE: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_millis(500);
const KEEPALIVE: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);
/// The note that holds the usual client id.
const CLIENT_ID: &str = "mqtt client id";

pub(crate) struct MqttSettings {
    pub(crate) broker: Broker,
    /// None means the usual ones.
    pub(crate) filters: Vec<String>,
    pub(crate) results_topic: Option<String>,
    pub(crate) client_id: Option<String>,
}

impl MqttSettings {
    pub(crate) fn check(&self) -> Result<(), BadInput> {
        if let Some(filter) = self.filters.iter().find(|filter| !rumqttc::valid_filter(filter)) {
            return Err(BadInput(format!("--mqtt-topic {filter:?} is not a topic filter")));
        }
        let is_usable = |topic: &str| {
            !topic.is_empty() && rumqttc::valid_topic(topic) && !topic.ends_with("/frames")
        };
        match &self.results_topic {
            Some(template) if !is_usable(&topic_of(template, "device")) => Err(BadInput(format!(
                "--mqtt-results {template:?} must be a topic, with no + or #, that does not end in /frames"
            ))),
            _ => Ok(()),
        }
    }

    fn filters(&self) -> Vec<String> {
        if self.filters.is_empty() {
            topics::usual_filters(&self.broker)
        } else {
            self.filters.clone()
        }
    }
}

pub(crate) struct MqttLink {
    pub(crate) settings: MqttSettings,
    pub(crate) ports: Ports,
    pub(crate) frames: Arc<Frames>,
    pub(crate) results: Arc<Results>,
    pub(crate) notes: Notes,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) stopping: CancellationToken,
}

/// This replica's claim on a client id.
struct Claim<'a> {
    notes: &'a Notes,
    client_id: String,
    holder: u64,
}

impl Claim<'_> {
    async fn renew(&self, term: Duration) -> Result<bool> {
        self.notes.lease(&format!("mqtt {}", self.client_id), self.holder, term).await
    }

    async fn granted(&self) {
        let mut has_waited = false;
        loop {
            let outcome = self.renew(LEASE).await;
            if let Ok(true) = outcome {
                return;
            }
            if outcome.is_ok() && !std::mem::replace(&mut has_waited, true) {
                tracing::info!("standing by: another replica has the session at the broker");
            }
            sleep(RENEWAL).await;
        }
    }

    /// While the store cannot be asked, an open connection stays. A replica that takes over ends it.
    async fn lost(&self) {
        while self.renew(LEASE).await.unwrap_or(true) {
            sleep(RENEWAL).await;
        }
    }
}

impl MqttLink {
    /// Runs until the cloud stops, and then stores what it has taken from the broker.
    pub(crate) async fn run(self) {
        let (inbox, waiting) = mpsc::channel(WAITING_MESSAGES);
        let storing = store_messages(Arc::clone(&self.frames), waiting);
        tokio::join!(self.take_turns(inbox), storing);
    }

    async fn take_turns(&self, inbox: mpsc::Sender<Message>) {
        let Some(client_id) = self.stopping.run_until_cancelled(self.client_id()).await else {
            return;
        };
        let claim = Claim { notes: &self.notes, client_id, holder: rand::random() };
        let turns = async {
            loop {
                claim.granted().await;
                tokio::select! {
                    () = self.stay_connected(&claim, &inbox) => {}
                    () = claim.lost() => {}
                }
                self.metrics.broker_connected.set(0);
            }
        };
        self.stopping.run_until_cancelled(turns).await;
        claim.renew(Duration::ZERO).await.ok();
    }

    async fn client_id(&self) -> String {
        if let Some(given) = &self.settings.client_id {
            return given.clone();
        }
        loop {
            // The 23 letters and digits that every broker must take.
            let drawn = format!("sidewire{:015x}", rand::random::<u64>() >> 4);
            match self.notes.read(CLIENT_ID).await {
                Ok(kept) if !kept.is_empty() => return kept,
                _ if self.notes.swap(CLIENT_ID, "", &drawn).await.unwrap_or(false) => return drawn,
                _ => sleep(RENEWAL).await,
            }
        }
    }

    /// Never returns.
    async fn stay_connected(&self, claim: &Claim<'_>, inbox: &mpsc::Sender<Message>) {
        let client_id = &claim.client_id;
        let broker = &self.settings.broker;
        let session = SessionOptions {
            client_id: client_id.to_owned(),
            is_persistent: true,
            keepalive: Some(KEEPALIVE),
            timeout: KEEPALIVE,
        };
        let mut backoff = Backoff::new(LONGEST_BACKOFF);
        let mut last_failure = None;
        loop {
            let failure = match broker.connection(&session) {
                Err(unreadable) => broker.fault(unreadable),
                Ok((client, events)) => tokio::select! {
                    failure = self.read(&client, events, client_id, inbox) => failure,
                    () = self.publish_results(&client) => continue,
                },
            };
            if self.metrics.broker_connected.set(0) == 1 {
                backoff.reset();
                last_failure = None;
            }
            self.metrics.broker_failures.inc();
            if last_failure.as_ref() != Some(&failure) {
                tracing::warn!("{failure}. The cloud keeps trying");
            }
            last_failure = Some(failure);
            backoff.wait().await;
            claim.granted().await;
        }
    }

    /// Never returns.
    async fn publish_results(&self, client: &AsyncClient) {
        let Some(template) = &self.settings.results_topic else {
            return std::future::pending().await;
        };
        let Self { results, notes, metrics, stopping, .. } = self;
        ResultPublisher { template, client, results, notes, metrics, stopping }.run().await;
    }

    /// Reads one connection until it fails.
    async fn read(
        &self,
        client: &AsyncClient,
        mut events: EventLoop,
        client_id: &str,
        inbox: &mpsc::Sender<Message>,
    ) -> BrokerFailure {
        let broker = &self.settings.broker;
        let is_usual = self.settings.filters.is_empty();
        let filters = self.settings.filters();
        let subscriptions = Subscriptions { filters, is_usual, client_id, notes: &self.notes };
        loop {
            let packet = match events.poll().await {
                Ok(Event::Incoming(packet)) => packet,
                Ok(Event::Outgoing(_)) => continue,
                Err(error) => return broker.failure(&error),
            };
            match packet {
                Packet::ConnAck(accepted) => {
                    if !accepted.session_present {
                        tracing::warn!(
                            "the broker has no session {client_id}, so it has kept nothing from before now"
                        );
                    }
                    if let Err(error) = subscriptions.renew(client, accepted.session_present).await
                    {
                        return broker.fault(error);
                    }
                }
                Packet::SubAck(reply) => {
                    if let Err(cause) = subscriptions.confirm(&reply.return_codes).await {
                        return broker.fault(cause);
                    }
                    self.metrics.broker_connected.set(1);
                }
                Packet::Publish(publish) => _ = inbox.send(self.message(client, &publish)).await,
                _ => {}
            }
        }
    }

    fn message(&self, client: &AsyncClient, publish: &Publish) -> Message {
        // A retained message comes again with each subscription, and would seem to be sent just now.
        let content = match publish.retain {
            true => Content::OtherEvent,
            false => topics::read(
                &String::from_utf8_lossy(&publish.topic),
                &publish.payload,
                &self.ports,
            ),
        };
        content.count(&self.metrics);
        let frame = if let Content::Frame(arrival) = content { Some(arrival) } else { None };
        Message { frame, acknowledgement: client.prepare_ack(publish), client: client.clone() }
    }
}
