//! Where `--cloud` leads, and the uplink that goes there.

use std::time::Duration;

use anyhow::Result;
use sidewire_model::frame::FrameOptions;
use sidewire_service::{
    Backoff, BadInput, Connector, Traffic,
    delivery::{BootId, Reply},
    mqtt::{Broker, SessionOptions, topic_level},
};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    decisions::{Publisher, PublisherSettings, Rollout, Sender, Settings},
    metrics::Metrics,
    model::{Model, Models},
    options::Options,
    output::Printer,
    spool::SharedSpool,
    uplink::{GrpcUplink, MqttUplink},
};

#[expect(clippy::large_enum_variant, reason = "an agent has one")]
pub(crate) enum Route {
    Cloud(Connector),
    Broker(Broker, PublisherSettings),
}

/// What an uplink works with.
pub(crate) struct UplinkParts<'a> {
    pub(crate) options: &'a Options,
    pub(crate) boot: BootId,
    pub(crate) spool: &'a SharedSpool,
    pub(crate) models: &'a Models,
    pub(crate) printer: &'a Mutex<Printer>,
    pub(crate) metrics: &'a Metrics,
}

impl Route {
    /// Refuses flags that the route cannot honour.
    pub(crate) fn new(options: &Options, model: &Model) -> Result<Self> {
        let Some(broker) = options.cloud.broker()? else {
            if options.frames != FrameOptions::default() || options.mqtt_client_id.is_some() {
                let cause =
                    "the flags for frames need --print-frames, or an mqtt:// address in --cloud";
                return Err(BadInput(cause.into()).into());
            }
            return Ok(Self::Cloud(options.cloud.connector()?));
        };
        let needs_the_cloud = [
            ("--update", options.update),
            ("--max-rate", options.max_rate.is_some()),
            ("--raw-share", options.raw_share > 0.0),
            ("--deadline", options.deadline.is_some()),
            ("--probabilities", options.probabilities),
        ];
        if let Some((flag, _)) = needs_the_cloud.iter().find(|(_, is_given)| *is_given) {
            return Err(BadInput(format!("{flag} needs gRPC, but --cloud names a broker")).into());
        }

        let fills = options.frames.frame_samples.is_some() && options.linger == Duration::ZERO;
        let settings = PublisherSettings {
            frames: options.frames,
            linger: (!fills).then_some(options.linger),
            ack_timeout: options.cloud.ack_timeout(),
            origin: model.origin,
        };
        settings.layout(model.manifest.quantiser, model.rung)?;
        Ok(Self::Broker(broker, settings))
    }

    pub(crate) fn traffic(&self) -> Traffic {
        match self {
            Self::Cloud(connector) => connector.traffic.clone(),
            Self::Broker(broker, _) => broker.traffic.clone(),
        }
    }

    /// Sends until the input has ended and the spool is empty.
    pub(crate) async fn send(self, parts: UplinkParts<'_>) -> Result<()> {
        match self {
            Self::Cloud(connector) => grpc_uplink(connector, parts).run().await,
            Self::Broker(broker, settings) => mqtt_uplink(broker, settings, parts).run().await,
        }
    }
}

fn grpc_uplink(connector: Connector, parts: UplinkParts<'_>) -> GrpcUplink<'_> {
    let UplinkParts { options, boot, spool, models, printer, metrics } = parts;
    let reply = match (options.no_results, options.probabilities) {
        (true, _) => Reply::Nothing,
        (_, true) => Reply::Probabilities,
        _ => Reply::Labels,
    };
    let settings = Settings {
        boot,
        reply,
        linger: options.linger,
        ack_timeout: connector.timeout,
        max_rate: options.max_rate.map(u64::from),
    };
    GrpcUplink {
        connector,
        keepalive: options.cloud.keepalive(),
        sends_raw: options.raw_share > 0.0,
        lingers: !options.linger.is_zero(),
        backoff: Backoff::new(options.max_backoff),
        sender: Sender::new(settings, Instant::now()),
        rollout: Rollout::new(options.update),
        spool,
        models,
        printer,
        metrics,
        last_complaint: String::new(),
    }
}

fn mqtt_uplink(
    broker: Broker,
    settings: PublisherSettings,
    parts: UplinkParts<'_>,
) -> MqttUplink<'_> {
    let UplinkParts { options, boot, spool, metrics, .. } = parts;
    // Clones of a device would end each other's connections if they shared an id.
    let drawn = || format!("sidewire{:015x}", boot.0 >> 4);
    let session = SessionOptions {
        client_id: options.mqtt_client_id.clone().unwrap_or_else(drawn),
        is_persistent: false,
        keepalive: options.cloud.keepalive(),
        timeout: settings.ack_timeout,
    };
    MqttUplink {
        topic: broker.frames_topic(&topic_level(options.device.as_deref().unwrap_or_default())),
        broker,
        session,
        backoff: Backoff::new(options.max_backoff),
        spool_max: options.spool_max.as_u64(),
        publisher: Publisher::new(settings, Instant::now()),
        spool,
        metrics,
    }
}
