//! Lists of numbers that are mostly small, and times as such a list.

use super::bits::{BitReader, BitWriter, Malformed, golomb_bits, unzigzag, zigzag};

const HIGHEST_ORDER: u32 = 23;

/// The order of the Golomb code that is shortest for `values`, or `None` if all are zero.
pub fn best_order(values: &[u64]) -> Option<u32> {
    let widest = values.iter().max()?.checked_ilog2()? + 1;
    let bits = |&order: &u32| values.iter().map(|&value| golomb_bits(value, order)).sum::<u32>();
    (0..=widest.min(HIGHEST_ORDER)).min_by_key(bits)
}

/// The order plus one, and then each value. Zeros alone take 2 bits, however many they are.
pub fn write_series(bits: &mut BitWriter, values: &[u64]) {
    let Some(order) = best_order(values) else { return bits.golomb(0, 1) };
    bits.golomb(u64::from(order) + 1, 1);
    values.iter().for_each(|&value| bits.golomb(value, order));
}

pub fn read_series(bits: &mut BitReader<'_>, count: usize) -> Result<Vec<u64>, Malformed> {
    match bits.count(1, HIGHEST_ORDER as usize + 1)?.checked_sub(1) {
        None => Ok(vec![0; count]),
        Some(order) => (0..count).map(|_| bits.golomb(order as u32)).collect(),
    }
}

/// Turns each time into how much its gap differs from the gap before, which is 0 for regular times.
/// The arithmetic wraps, so any time survives it.
#[derive(Debug, Clone, Copy)]
pub struct Gaps {
    /// The last time.
    pub time: i64,
    /// The gap that led to it.
    pub gap: i64,
}

impl Gaps {
    pub fn change_to(&mut self, time: i64) -> u64 {
        let gap = time.wrapping_sub(self.time);
        let change = gap.wrapping_sub(self.gap);
        *self = Self { time, gap };
        zigzag(change)
    }

    /// The reverse of [`Self::change_to`].
    pub fn time_after(&mut self, change: u64) -> i64 {
        self.gap = self.gap.wrapping_add(unzigzag(change));
        self.time = self.time.wrapping_add(self.gap);
        self.time
    }
}
