//! `--max-rate`: when the next batch may go, and how long its codes may be.

use std::time::Duration;

use sidewire_model::{Bits, Quantiser};
use sidewire_proto::Samples;
use tokio::time::Instant;

/// Codes are as long as lets the backlog clear in this many seconds. A steady stream then
/// settles on the longest rung that the budget carries, about this far behind.
const HORIZON: f64 = 3.0;
/// HTTP/2, gRPC and the batch's own fields, roughly.
const FRAMING: f64 = 24.0;

pub(crate) struct Budget {
    bytes_a_second: f64,
    /// When all that was sent is paid for.
    pub(crate) free_at: Instant,
    /// The bytes at the socket that have been charged.
    charged: u64,
}

impl Budget {
    pub(crate) fn new(bytes_a_second: u64) -> Self {
        Self { bytes_a_second: bytes_a_second as f64, free_at: Instant::now(), charged: 0 }
    }

    /// Charges for the socket's bytes up to `total`. Pings and handshakes count too.
    pub(crate) fn charge(&mut self, total: u64) {
        if total > self.charged {
            let cost = Duration::from_secs_f64((total - self.charged) as f64 / self.bytes_a_second);
            (self.free_at, self.charged) =
                (self.free_at.max(Instant::now() - Duration::from_millis(20)) + cost, total);
        }
    }

    /// Charges for `bytes` that are about to reach the socket.
    pub(crate) fn spend(&mut self, bytes: usize) {
        self.charge(self.charged + bytes as u64);
    }

    /// The first of `samples`, a second's worth, at the rung that a `backlog` of samples allows.
    /// `extra` is what each sample costs besides its code.
    pub(crate) fn fit(&self, samples: &Samples, bits: Bits, extra: f64, backlog: u64) -> Samples {
        let affordable = ((self.bytes_a_second - FRAMING).max(self.bytes_a_second / 2.0) * HORIZON
            / backlog.max(1) as f64
            - extra)
            .max(0.0);
        let whole = Quantiser { k: samples.k as usize, bits };
        let rung = whole.within((affordable as usize).max(bits.bytes(1))).unwrap_or(whole.whole());
        let room = self.bytes_a_second.max(4.0 * FRAMING) / (whole.bytes(rung) as f64 + extra);
        let mut batch = samples.slice(0..samples.count().min(room.ceil() as usize));
        let (mut codes, count) = (Vec::new(), batch.count());
        (0..count).for_each(|at| bits.shorten(batch.code(at), rung, &mut codes));
        (batch.codes, batch.k) = (codes, rung.k() as u32);
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_backlog_gets_shorter_prefixes_down_to_one_byte() {
        let samples = Samples {
            k: 8,
            codes: [1, 2, 3, 4].repeat(2),
            times: vec![0; 2],
            ..Samples::default()
        };
        let fitted = [10, 1000, 1_000_000]
            .map(|backlog| Budget::new(1024).fit(&samples, Bits::default(), 1.0, backlog));
        assert_eq!(
            fitted.map(|batch| (batch.k, batch.codes)),
            [(8, samples.codes), (4, vec![1, 2, 1, 2]), (2, vec![1, 1])]
        );
    }
}
