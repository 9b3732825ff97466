//! The session's subscriptions. The broker keeps them, so the store remembers which there are.

use rumqttc::{AsyncClient, ClientError, QoS, SubscribeFilterInput, SubscribeReasonCode};

use crate::ingest::Notes;

pub(super) struct Subscriptions<'a> {
    pub(super) filters: Vec<String>,
    /// A network server's broker refuses the usual filters that are not its own.
    pub(super) is_usual: bool,
    pub(super) client_id: &'a str,
    pub(super) notes: &'a Notes,
}

impl Subscriptions<'_> {
    fn note(&self) -> String {
        format!("mqtt filters of {}", self.client_id)
    }

    /// Subscribes, and ends those of an earlier run that are no longer wanted.
    pub(super) async fn renew(
        &self,
        client: &AsyncClient,
        has_session: bool,
    ) -> Result<(), ClientError> {
        let wanted =
            self.filters.iter().map(|filter| SubscribeFilterInput::new(filter, QoS::AtLeastOnce));
        client.try_subscribe_many(wanted)?;
        let earlier = self.notes.read(&self.note()).await.unwrap_or_default();
        let earlier: Vec<String> = serde_json::from_str(&earlier).unwrap_or_default();
        let mut unwanted =
            earlier.into_iter().filter(|filter| has_session && !self.filters.contains(filter));
        unwanted.try_for_each(|filter| client.try_unsubscribe(filter))
    }

    /// Reports the broker's reply to each filter. Fails if it has refused them all.
    pub(super) async fn confirm(
        &self,
        replies: &[SubscribeReasonCode],
    ) -> Result<(), &'static str> {
        let mut granted = Vec::new();
        for (filter, reply) in self.filters.iter().zip(replies) {
            match reply {
                SubscribeReasonCode::Failure if self.is_usual => continue,
                SubscribeReasonCode::Failure => {
                    tracing::warn!("the broker refuses the subscription to {filter}");
                    continue;
                }
                SubscribeReasonCode::Success(QoS::AtMostOnce) => {
                    tracing::warn!(
                        "{filter} has only QoS 0, so what comes while the cloud is away is lost"
                    );
                }
                SubscribeReasonCode::Success(_) => {}
            }
            granted.push(filter.as_str());
        }
        if granted.is_empty() {
            return Err("it refuses every subscription. See --mqtt-topic");
        }

        // A failure costs only a subscription that outstays its flag.
        let current = serde_json::json!(self.filters).to_string();
        if let Ok(earlier) = self.notes.read(&self.note()).await
            && earlier != current
        {
            self.notes.swap(&self.note(), &earlier, &current).await.ok();
        }
        tracing::info!("subscribed to {} as {}", granted.join(", "), self.client_id);
        Ok(())
    }
}
