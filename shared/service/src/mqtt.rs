//! Connections to an MQTT broker, and Sidewire's topics there.

use std::{borrow::Cow, path::PathBuf, sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use rumqttc::{
    AckMode, AsyncClient, ConnectReturnCode, ConnectionError, EventLoop, MqttOptions,
    NetworkOptions, TlsConfiguration, Transport,
};
use tokio_rustls::rustls::ClientConfig;
use tonic::transport::Uri;

use crate::{
    BadInput, Counted, Traffic,
    credentials::{RenewedTls, TlsPaths, read},
    tls_advice::{refuses_client_certificate, tls_advice},
};

/// The most that the protocol allows. Under a lower limit, one large message would end every
/// connection, and nothing behind it would arrive.
const PACKET_BYTES: usize = 1 << 28;
/// What would divide a topic, match others, or hide in a log.
const NOT_IN_A_LEVEL: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%').add(b'$');

/// `name` as one level of a topic.
pub fn topic_level(name: &str) -> Cow<'_, str> {
    utf8_percent_encode(name, NOT_IN_A_LEVEL).into()
}

/// The reverse of [`topic_level`].
pub fn level_text(level: &str) -> Cow<'_, str> {
    percent_decode_str(level).decode_utf8_lossy()
}

/// A password that is not in the broker's URL.
#[derive(Clone)]
pub enum Password {
    Text(String),
    File(PathBuf),
}

/// How one client wants its connections.
#[derive(Debug, Clone)]
pub struct SessionOptions {
    pub client_id: String,
    /// The broker keeps subscriptions and messages while the client is away.
    pub is_persistent: bool,
    /// Without it, as seldom as the protocol can say.
    pub keepalive: Option<Duration>,
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct Broker {
    /// The URL without its credentials.
    address: String,
    host: String,
    port: u16,
    /// The start of our own topics.
    prefix: String,
    user: Option<String>,
    password: Option<Password>,
    tls: Option<RenewedTls<Arc<ClientConfig>>>,
    /// The bytes of all the connections.
    pub traffic: Traffic,
}

impl Broker {
    /// Checks `url`, which `flag` gave, and the files. An error never quotes the URL.
    pub fn new(
        flag: &str,
        url: &str,
        password: Option<Password>,
        tls: TlsPaths,
    ) -> Result<Self, BadInput> {
        let wrong = || {
            BadInput(format!(
                "{flag} must be mqtt://[USER[:PASSWORD]@]HOST[:PORT][/PREFIX], or mqtts:// for TLS"
            ))
        };
        let (scheme, rest) = url.split_once("://").ok_or_else(wrong)?;
        // The Things Stack's user names hold an @ of their own.
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, own_password) = login.split_once(':').unwrap_or((login, ""));
        let uri: Uri = format!("{scheme}://{place}").parse().map_err(|_| wrong())?;
        let authority = uri.authority().ok_or_else(wrong)?;
        let prefix = uri.path().trim_matches('/');
        let has_bad_port = authority.port().is_none() && authority.host() != authority.as_str();
        if has_bad_port || place.contains(['+', '#', '?']) {
            return Err(wrong());
        }
        let (usual_port, tls) = match scheme {
            "mqtts" => (8883, Some(RenewedTls::new(tls))),
            "mqtt" if tls == TlsPaths::default() => (1883, None),
            "mqtt" => {
                return Err(BadInput(format!("TLS files need an mqtts:// address in {flag}")));
            }
            _ => return Err(wrong()),
        };

        let own_password = Some(own_password).filter(|text| !text.is_empty());
        let own_password = own_password.map(|text| Password::Text(level_text(text).into()));
        let broker = Self {
            address: format!("{scheme}://{authority}"),
            host: authority.host().to_owned(),
            port: authority.port_u16().unwrap_or(usual_port),
            prefix: if prefix.is_empty() { "sidewire" } else { prefix }.to_owned(),
            user: (!user.is_empty()).then(|| level_text(user).into()),
            password: own_password.or(password),
            tls,
            traffic: Traffic::default(),
        };
        broker.options("")?;
        Ok(broker)
    }

    /// Where a device's frames are published. With `+` for its level, it matches every device's.
    pub fn frames_topic(&self, device_level: &str) -> String {
        format!("{}/{device_level}/frames", self.prefix)
    }

    fn options(&self, client_id: &str) -> Result<MqttOptions, BadInput> {
        let mut options = MqttOptions::new(client_id, (self.host.as_str(), self.port));
        match (&self.user, &self.password) {
            (None, _) => {}
            (Some(user), None) => _ = options.set_username(user),
            (Some(user), Some(Password::Text(text))) => {
                options.set_credentials(user, text.clone());
            }
            (Some(user), Some(Password::File(path))) => {
                options.set_credentials(user, read(path)?.trim().to_owned());
            }
        }
        if let Some(tls) = &self.tls {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(
                tls.get(|pem| pem.client_settings("the broker").map(Arc::new))?,
            )));
        }
        Ok(options)
    }

    /// One connection, which opens when its events are polled. Drop both halves after a failure: an
    /// acknowledgement means nothing on another connection. Messages are acknowledged by hand.
    pub fn connection(
        &self,
        session: &SessionOptions,
    ) -> Result<(AsyncClient, EventLoop), BadInput> {
        let mut options = self.options(&session.client_id)?;
        let seconds = session.keepalive.map_or(u64::MAX, |period| period.as_secs().max(1));
        options.set_keep_alive(seconds.try_into().unwrap_or(u16::MAX));
        options.set_clean_session(!session.is_persistent);
        options.set_ack_mode(AckMode::Manual);
        options.set_max_packet_size(PACKET_BYTES, PACKET_BYTES);
        options.set_max_request_batch(256);
        let traffic = self.traffic.clone();
        options.set_socket_connector(move |host, network| {
            let traffic = traffic.clone();
            async move { Ok(Counted(rumqttc::default_socket_connect(host, network).await?, traffic)) }
        });

        // Each caller bounds what it has under way.
        let built = AsyncClient::builder(options).unbounded().try_build();
        let (client, mut events) = built.map_err(|error| BadInput(error.to_string()))?;
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        network.set_connection_timeout(session.timeout.as_secs().max(1));
        events.set_network_options(network);
        Ok((client, events))
    }

    /// A failure of this broker's, in these words.
    pub fn fault(&self, cause: impl ToString) -> BrokerFailure {
        BrokerFailure { address: self.address.clone(), cause: cause.to_string(), is_refusal: false }
    }

    pub fn failure(&self, error: &ConnectionError) -> BrokerFailure {
        use ConnectReturnCode::{BadClientId, BadUserNamePassword, NotAuthorized};
        let cause = error.to_string();
        let refusal = |cause| BrokerFailure { is_refusal: true, ..self.fault(cause) };
        match error {
            ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized) => {
                refusal("it refuses the user name, password or certificate")
            }
            ConnectionError::ConnectionRefused(BadClientId) => {
                refusal("it refuses the client id or the keepalive. See --mqtt-client-id")
            }
            _ if refuses_client_certificate(&cause) => {
                refusal("it refuses this client's certificate")
            }
            _ => match tls_advice(&cause) {
                Some(advice) => self.fault(format!("{cause}. {advice}")),
                None => self.fault(cause),
            },
        }
    }
}

/// A connection to a broker that failed.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the broker at {address}: {cause}")]
pub struct BrokerFailure {
    address: String,
    cause: String,
    /// Trying again will not help by itself.
    pub is_refusal: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broker(url: &str) -> Result<Broker, BadInput> {
        Broker::new("--mqtt", url, None, TlsPaths::default())
    }

    #[test]
    fn a_url_gives_its_login_and_prefix_and_never_shows_its_password() {
        let broker = broker("mqtt://app@ttn:se%2Fcret@localhost/site/7/").unwrap();
        assert_eq!(broker.user.as_deref(), Some("app@ttn"));
        assert!(matches!(&broker.password, Some(Password::Text(text)) if text == "se/cret"));
        assert_eq!(broker.frames_topic("+"), "site/7/+/frames");
        assert_eq!(broker.fault("down").to_string(), "the broker at mqtt://localhost: down");
        assert_eq!(broker.port, 1883);
    }

    #[test]
    fn a_wrong_url_is_refused() {
        for url in ["localhost", "http://localhost", "mqtt://localhost:99999", "mqtt://localhost/#"]
        {
            assert!(broker(url).is_err(), "{url}");
        }
    }

    #[test]
    fn any_name_is_one_level_of_a_topic() {
        let name = "$a/+/#%41 é\0";
        assert_eq!(topic_level(name), "%24a%2F%2B%2F%23%2541 %C3%A9%00");
        assert_eq!(level_text(&topic_level(name)), name);
    }
}
