//! MQTT: publish frames from the spool, and release what the broker acknowledges.

use std::{collections::VecDeque, pin::pin, task::Poll};

use anyhow::{Context, Result};
use rumqttc::{AsyncClient, EventLoop, PublishOptions, QoS};
use sidewire_model::frame::Packed;
use sidewire_service::{
    Backoff,
    mqtt::{Broker, BrokerFailure, SessionOptions},
};
use tokio::time::{Instant, sleep_until};

use super::now;
use crate::{
    decisions::{PublishStep, Publisher},
    metrics::Metrics,
    spool::{Backlog, Inflow, SharedSpool},
};

pub(crate) struct MqttUplink<'a> {
    pub(crate) broker: Broker,
    pub(crate) session: SessionOptions,
    pub(crate) topic: String,
    pub(crate) backoff: Backoff,
    pub(crate) publisher: Publisher,
    pub(crate) spool_max: u64,
    pub(crate) spool: &'a SharedSpool,
    pub(crate) metrics: &'a Metrics,
}

/// A frame that the broker has not acknowledged.
struct Sent {
    /// It gives whether the broker has taken the frame.
    outcome: std::pin::Pin<Box<dyn Future<Output = bool>>>,
    at: Instant,
}

/// Waits for the first outcome. Returns how many frames in a row have been taken, if any has.
async fn taken(sent: &mut VecDeque<Sent>, metrics: &Metrics) -> Option<usize> {
    std::future::poll_fn(|context| {
        let mut count = 0;
        while let Some(Poll::Ready(is_taken)) =
            sent.front_mut().map(|frame| frame.outcome.as_mut().poll(context))
        {
            let Some(frame) = sent.pop_front().filter(|_| is_taken) else {
                return Poll::Ready(None);
            };
            metrics.ack_seconds.observe(frame.at.elapsed().as_secs_f64());
            count += 1;
        }
        if count > 0 { Poll::Ready(Some(count)) } else { Poll::Pending }
    })
    .await
}

/// Drives one connection until it fails.
async fn drive(mut events: EventLoop, broker: &Broker) -> BrokerFailure {
    loop {
        if let Err(error) = events.poll().await {
            return broker.failure(&error);
        }
    }
}

impl MqttUplink<'_> {
    /// Runs until the input has ended and the spool is empty.
    pub(crate) async fn run(mut self) -> Result<()> {
        let mut last_failure = None;
        while !self.spool.is_drained() {
            let ended = match self.broker.connection(&self.session) {
                Ok((client, events)) => self.use_connection(client, events).await,
                Err(unreadable) => Ok(Some(self.broker.fault(unreadable))),
            };
            self.publisher.disconnected(&mut *self.spool.lock(), Instant::now());
            if self.metrics.connected.set(0) == 1 {
                last_failure = None;
            }
            let Some(failure) = ended? else { break };

            if failure.is_refusal && self.spool.inflow() != Inflow::Open {
                return Err(failure).context("refused, and the spool keeps every sample");
            }
            self.metrics.reconnects.inc();
            if last_failure.as_ref() != Some(&failure) {
                tracing::warn!("{failure}. Samples wait in the spool, and the agent keeps trying");
            }
            last_failure = Some(failure);
            tokio::select! {
                () = self.backoff.wait() => {}
                () = self.spool.drained() => {}
            }
        }
        Ok(())
    }

    /// Returns the failure that ended the connection, or nothing once the spool is drained.
    async fn use_connection(
        &mut self,
        client: AsyncClient,
        mut events: EventLoop,
    ) -> Result<Option<BrokerFailure>> {
        let broker = self.broker.clone();
        // The first event is the broker's acceptance.
        let accepted = tokio::select! {
            event = events.poll() => event,
            () = self.spool.drained() => return Ok(None),
        };
        if let Err(error) = accepted {
            return Ok(Some(broker.failure(&error)));
        }
        tracing::info!("connected to the broker");
        self.metrics.connected.set(1);

        let mut connection = pin!(drive(events, &broker));
        let mut sent = VecDeque::new();
        while !self.spool.is_drained() {
            let is_full = self.spool.lock().state().bytes >= self.spool_max;
            let hurry = is_full || self.spool.inflow() != Inflow::Open;
            let step = self.publisher.next(&mut *self.spool.lock(), hurry, now())?;
            let wake_at = match step {
                PublishStep::Wait(until) => until,
                PublishStep::TimedOut => {
                    return Ok(Some(broker.fault("it did not acknowledge in time")));
                }
                PublishStep::Publish(frame, k) => {
                    sent.push_back(self.publish(&client, frame, k)?);
                    continue;
                }
            };
            tokio::select! {
                biased;
                failure = &mut connection => return Ok(Some(failure)),
                count = taken(&mut sent, self.metrics) => {
                    let Some(count) = count else { return Ok(Some(broker.fault("it dropped a frame"))) };
                    self.publisher.acknowledged(&mut *self.spool.lock(), count, Instant::now());
                    self.spool.announce_room();
                    self.backoff.reset();
                }
                () = self.spool.changed() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
        Ok(None)
    }

    fn publish(&self, client: &AsyncClient, frame: Packed, k: u32) -> Result<Sent> {
        self.metrics.sent(frame.seqs.count(), frame.bytes.len(), k);
        let options = PublishOptions::new(QoS::AtLeastOnce);
        let notice = client.try_publish_tracked(self.topic.as_str(), frame.bytes, options)?;
        let outcome = Box::pin(async { notice.wait_async().await.is_ok() });
        Ok(Sent { outcome, at: Instant::now() })
    }
}
