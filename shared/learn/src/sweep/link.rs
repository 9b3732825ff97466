//! What a link carries in a day, with everything counted.

use std::{fmt, str::FromStr, time::Duration};

use sidewire_model::{
    Bits, Quantiser,
    frame::{FrameOptions, Layout, Stamp},
};

const DAY: f64 = 86_400.0;

/// LoRaWAN's header, port and integrity code.
const LORAWAN_BYTES: usize = 13;
/// For each region, each data rate's spreading factor, kilohertz and most bytes of payload.
const EU868: [(u32, u32, usize); 7] = [
    (12, 125, 51),
    (11, 125, 51),
    (10, 125, 51),
    (9, 125, 115),
    (8, 125, 222),
    (7, 125, 222),
    (7, 250, 222),
];
const US915: [(u32, u32, usize); 5] =
    [(10, 125, 11), (9, 125, 53), (8, 125, 125), (7, 125, 242), (8, 500, 242)];

/// A TCP segment's headers, and the most that one carries.
const SEGMENT_BYTES: f64 = 52.0;
const SEGMENT_PAYLOAD: f64 = 1448.0;
/// A batch and its acknowledgement each have a TLS record, an HTTP/2 frame and a gRPC message around them.
const AROUND_A_MESSAGE: f64 = 22.0 + 9.0 + 5.0;
/// A packed batch's own fields, and an acknowledgement's.
const BATCH_FIELDS: f64 = 7.0;
const ACKNOWLEDGEMENT: f64 = 4.0;
/// A new connection, as `bench/links.py` measures it.
const RECONNECTION: f64 = 3500.0;
const MOST_IN_A_BATCH: usize = 2048;
const USUAL_LINGER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Tcp,
    LoRaWan {
        region: &'static str,
        data_rate: usize,
        spreading: u32,
        kilohertz: u32,
        payload: usize,
    },
    Messages {
        bytes: usize,
    },
}

/// A link: `tcp`, with TLS; a LoRaWAN data rate, as `eu868-dr0` or `us915-dr0`; or a number of
/// bytes, for messages of that one size.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link(Kind);

impl FromStr for Link {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let lorawan = || {
            let (region, data_rate) = text.split_once("-dr")?;
            let regions = [("EU868", &EU868[..]), ("US915", &US915[..])];
            let (region, rates) =
                regions.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(region))?;
            let data_rate = data_rate.parse().ok()?;
            let &(spreading, kilohertz, payload) = rates.get(data_rate)?;
            Some(Kind::LoRaWan { region, data_rate, spreading, kilohertz, payload })
        };
        let messages = || {
            let bytes = text.parse().ok().filter(|bytes| (11..=4096).contains(bytes))?;
            Some(Kind::Messages { bytes })
        };
        let kind = (text == "tcp").then_some(Kind::Tcp).or_else(lorawan).or_else(messages);
        kind.map(Self).ok_or_else(|| {
            "a link is tcp, eu868-dr0 to eu868-dr6, us915-dr0 to us915-dr4, or a message's bytes, \
             from 11 to 4096"
                .to_owned()
        })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Tcp => write!(f, "TCP with TLS"),
            Kind::LoRaWan { region, data_rate, .. } => {
                write!(f, "LoRaWAN {region} at DR{data_rate}")
            }
            Kind::Messages { bytes } => write!(f, "messages of {bytes} bytes"),
        }
    }
}

/// How a device uses a link.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct LinkUse {
    /// The link.
    pub link: Link,
    /// From one sample to the next. It is above zero.
    pub period: Duration,
    /// The longest that a sample waits for others. Without it, frames go when they are full, and
    /// batches on TCP every 10 minutes.
    pub linger: Option<Duration>,
}

/// One device's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct DailyCost {
    pub(super) messages: f64,
    pub(super) bytes: f64,
    /// In seconds, on LoRaWAN.
    pub(super) airtime: Option<f64>,
}

/// The seconds that a LoRaWAN uplink of `payload` bytes is on the air.
fn airtime(payload: usize, spreading: u32, kilohertz: u32) -> f64 {
    let bits = 8 * (payload + LORAWAN_BYTES) as u32 + 44 - 4 * spreading;
    // The slowest rates leave two bits of each symbol unused.
    let usable = if spreading >= 11 { spreading - 2 } else { spreading };
    let symbols = 20.25 + 5.0 * f64::from(bits.div_ceil(4 * usable));
    symbols * f64::from(1 << spreading) / f64::from(1000 * kilohertz)
}

impl LinkUse {
    /// With no limit of its own on a sample's wait.
    pub fn new(link: Link, period: Duration) -> Self {
        Self { link, period, linger: None }
    }

    pub(super) fn linger(&self) -> Option<Duration> {
        self.linger.or((self.link.0 == Kind::Tcp).then_some(USUAL_LINGER))
    }

    fn samples_a_day(&self) -> f64 {
        DAY / self.period.as_secs_f64()
    }

    /// The first sample, and those that come while it waits.
    fn samples_in_a_wait(&self) -> usize {
        let waits =
            self.linger().map(|linger| linger.div_duration_f64(self.period).ceil().max(1.0));
        waits.map_or(usize::MAX, |samples| samples as usize)
    }

    /// The bytes that the link carries for a sample of `bits`, with its share of every header.
    pub fn bytes_a_sample(&self, bits: f64) -> f64 {
        self.daily_cost(bits).bytes / self.samples_a_day()
    }

    /// For samples of `bits` each, which is a mean if they are compressed.
    pub(super) fn daily_cost(&self, bits: f64) -> DailyCost {
        let (size, is_padded) = match self.link.0 {
            Kind::Tcp => return self.on_tcp(bits),
            Kind::LoRaWan { payload, .. } => (payload, false),
            Kind::Messages { bytes } => (bytes, true),
        };
        let (samples, payloads) = self.frames(bits, size, is_padded);
        let times_a_day = self.samples_a_day() / samples as f64;
        let daily = |each: &dyn Fn(usize) -> f64| {
            times_a_day * payloads.iter().map(|&payload| each(payload)).sum::<f64>()
        };
        let (bytes, airtime) = match self.link.0 {
            Kind::LoRaWan { spreading, kilohertz, .. } => (
                daily(&|payload| (payload + LORAWAN_BYTES) as f64),
                Some(daily(&|payload| airtime(payload, spreading, kilohertz))),
            ),
            _ => (daily(&|_| size as f64), None),
        };
        DailyCost { messages: daily(&|_| 1.0), bytes, airtime }
    }

    /// The samples that are sent together, and the bytes of each frame that they take.
    fn frames(&self, bits: f64, size: usize, is_padded: bool) -> (usize, Vec<usize>) {
        let period = self.period.as_millis() as i64;
        let mut options = FrameOptions::default().with_size(size);
        options.frame_pad = is_padded;
        let rung = Quantiser { k: bits.ceil() as usize, bits: Bits::ONE }.whole();
        let layout = Layout::new(options, Bits::ONE, rung, Stamp::Age).ok();
        let fullest = layout.and_then(|layout| {
            let counts = (1..=layout.samples.min(self.samples_in_a_wait())).rev();
            counts
                .map(|count| (count, layout.bytes(count, period)))
                .find(|&(_, bytes)| bytes <= size)
        });
        if let Some((count, bytes)) = fullest {
            return (count, vec![bytes]);
        }

        // A sample that no frame holds is cut up, with the shortest header on each piece.
        const HEADER: usize = 4;
        let bytes = (bits / 8.0).ceil() as usize;
        let pieces = (0..bytes).step_by(size - HEADER).map(|sent| size.min(HEADER + bytes - sent));
        (1, pieces.collect())
    }

    fn on_tcp(&self, bits: f64) -> DailyCost {
        let samples = self.samples_in_a_wait().min(MOST_IN_A_BATCH) as f64;
        let up = AROUND_A_MESSAGE + BATCH_FIELDS + (samples * bits / 8.0).ceil();
        let segments_up = (up / SEGMENT_PAYLOAD).ceil();
        // TCP acknowledges every second segment, and then the cloud's own acknowledgement.
        let segments = segments_up + ((segments_up - 1.0) / 2.0).floor() + 2.0;
        let batch = up + AROUND_A_MESSAGE + ACKNOWLEDGEMENT + SEGMENT_BYTES * segments;

        // A connection lasts 7/8 of its limit on average: an hour, or a day for a device that lingers.
        let lives_a_day = if self.linger() == Some(Duration::ZERO) { 24.0 } else { 1.0 };
        let messages = self.samples_a_day() / samples;
        DailyCost {
            messages,
            bytes: messages * batch + RECONNECTION * lives_a_day / 0.875,
            airtime: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn a_minute_on(link: &str) -> LinkUse {
        LinkUse::new(link.parse().unwrap(), Duration::from_secs(60))
    }

    #[test]
    fn airtimes_are_the_known_ones() {
        let millis = |payload, spreading| (airtime(payload, spreading, 125) * 1e4).round() / 10.0;
        assert_eq!([1, 11, 51].map(|payload| millis(payload, 7)), [46.3, 61.7, 118.0]);
        assert_eq!(millis(51, 12), 2793.5);
    }

    #[test]
    fn a_day_is_counted_in_whole_frames() {
        let full = a_minute_on("us915-dr0").daily_cost(4.0);
        assert_eq!((full.messages, full.bytes), (1440.0 / 14.0, 1440.0 / 14.0 * 24.0));

        let hasty = LinkUse { linger: Some(Duration::from_secs(120)), ..a_minute_on("eu868-dr0") };
        assert_eq!(hasty.daily_cost(8.0).bytes, 720.0 * (13.0 + 4.0 + 2.0));

        let cut_up = a_minute_on("20").daily_cost(8.0 * 40.0);
        assert_eq!(
            cut_up,
            DailyCost { messages: 3.0 * 1440.0, bytes: 60.0 * 1440.0, airtime: None }
        );
    }
}
