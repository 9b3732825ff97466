//! `--max-rate`: when the next batch may go, and how long its codes may be.

use std::{sync::Once, time::Duration};

use sidewire_model::{Bits, Quantiser};
use sidewire_service::delivery::Batch;
use tokio::time::Instant;

/// Codes are as long as lets the backlog clear in this many seconds. A steady stream then
/// settles on the longest rung that the budget carries, about this far behind.
const HORIZON: f64 = 3.0;
/// HTTP/2, gRPC and the batch's own fields, roughly.
const FRAMING: f64 = 24.0;
/// A timer that fires this late costs the budget nothing.
const SLACK: Duration = Duration::from_millis(20);

pub(super) struct Budget {
    bytes_a_second: f64,
    /// When all that was sent is paid for.
    pub(super) free_at: Instant,
    /// The bytes at the socket that have been charged.
    charged: u64,
}

/// About what each sample costs besides its code: its time as a varint, its key and its mark.
fn extra_bytes(batch: &Batch) -> f64 {
    let deltas = batch.time_deltas(&mut batch.times[0].clone());
    let varint = |delta: &i64| (delta.unsigned_abs() | 1).ilog2().saturating_add(2).div_ceil(7);
    let times = deltas.iter().map(varint).sum::<u32>() as usize;
    let keys = batch.key_bytes() + 2 * batch.keys.len();
    (times + keys + batch.suspect_numbers().len()) as f64 / batch.count() as f64
}

/// Leaves out the raw X that passes `spare` bytes. If there are any, the first may take up to `most`.
fn keep_raws_within(raws: &mut [String], mut spare: f64, most: f64) {
    static WARNED: Once = Once::new();
    let mut allowed = if spare > 0.0 { most } else { 0.0 };
    for raw in raws.iter_mut().filter(|raw| !raw.is_empty()) {
        if raw.len() as f64 <= allowed {
            spare -= raw.len() as f64;
            allowed = spare;
        } else {
            raw.clear();
            WARNED.call_once(|| {
                tracing::warn!(
                    "some raw samples are left out, since --max-rate has no room for them"
                )
            });
        }
    }
}

impl Budget {
    pub(super) fn new(bytes_a_second: u64, now: Instant) -> Self {
        Self { bytes_a_second: bytes_a_second as f64, free_at: now, charged: 0 }
    }

    /// Charges for the socket's bytes up to `total`. Pings and handshakes count too.
    pub(super) fn charge(&mut self, total: u64, now: Instant) {
        if total > self.charged {
            let cost = Duration::from_secs_f64((total - self.charged) as f64 / self.bytes_a_second);
            self.free_at = self.free_at.max(now - SLACK) + cost;
            self.charged = total;
        }
    }

    /// Charges for `bytes` that are about to reach the socket.
    pub(super) fn spend(&mut self, bytes: usize, now: Instant) {
        self.charge(self.charged + bytes as u64, now);
    }

    /// The first of `batch`, a second's worth, at the rung that a `backlog` of samples allows.
    /// Without `bits`, the codes stay whole. Raw X goes only where whole codes leave room for it.
    pub(super) fn fit(&self, batch: &Batch, bits: Option<Bits>, backlog: u64) -> Batch {
        let extra = extra_bytes(batch);
        let usable = (self.bytes_a_second - FRAMING).max(self.bytes_a_second / 2.0);
        let affordable = (usable * HORIZON / backlog.max(1) as f64 - extra).max(0.0) as usize;
        let shorter = bits.and_then(|bits| {
            let whole = Quantiser { k: batch.codes.k as usize, bits };
            Some((bits, whole.within(affordable.max(bits.bytes(1))).ok()?))
        });

        let code_bytes = shorter.map_or(batch.code_bytes(), |(bits, rung)| bits.bytes(rung.k()));
        let count = (self.bytes_a_second.max(4.0 * FRAMING) / (code_bytes as f64 + extra)).ceil();
        let end = batch.seqs().end.min(batch.first_seq + count as u64);
        let mut fitted = batch.slice(batch.first_seq..end);
        let spare = usable - backlog as f64 * (batch.code_bytes() as f64 + extra);
        keep_raws_within(&mut fitted.raws, spare, HORIZON * usable);
        if let Some((bits, rung)) = shorter {
            fitted.shorten(bits, rung);
        }
        fitted
    }
}

#[cfg(test)]
mod tests {
    use sidewire_service::delivery::{Codes, Origin};

    use super::*;

    #[test]
    fn raw_x_gets_only_what_whole_codes_leave() {
        let codes = Codes { k: 8, bytes: [1, 2, 3, 4].repeat(2) };
        let raws = vec!["x".repeat(2000); 2];
        let batch = Batch { raws, ..Batch::new(Origin::from_numbers(1, 1), codes, vec![0; 2]) };
        let budget = Budget::new(1024, Instant::now());
        let raw_bytes = [2, 400].map(|backlog| budget.fit(&batch, None, backlog).raw_bytes());
        assert_eq!(raw_bytes, [2000, 0]);
    }

    #[test]
    fn a_longer_backlog_gets_shorter_prefixes_down_to_one_byte() {
        let whole = Codes { k: 8, bytes: [1, 2, 3, 4].repeat(2) };
        let batch = Batch::new(Origin::from_numbers(1, 1), whole.clone(), vec![0; 2]);
        let budget = Budget::new(1024, Instant::now());
        let fitted = [10, 1000, 1_000_000]
            .map(|backlog| budget.fit(&batch, Some(Bits::default()), backlog).codes);
        let half = Codes { k: 4, bytes: vec![1, 2, 1, 2] };
        assert_eq!(fitted, [whole, half, Codes { k: 2, bytes: vec![1, 1] }]);
    }
}
