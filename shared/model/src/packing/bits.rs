//! Fields of any width, most significant bit first.

/// Why some bits cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const CUT_SHORT: Malformed = Malformed("it ends in the middle of a field");

/// Folds the sign into the lowest bit, so that a small number stays small: 0, -1, 1, -2, …
pub(super) fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub(super) fn unzigzag(folded: u64) -> i64 {
    (folded >> 1) as i64 ^ -((folded & 1) as i64)
}

/// The bits that [`BitWriter::golomb`] writes.
pub(super) fn golomb_bits(value: u64, order: u32) -> u32 {
    let width = (u128::from(value) + (1 << order)).ilog2() + 1;
    2 * width - 1 - order
}

#[derive(Debug, Default)]
pub struct BitWriter {
    /// The bits past `length` are zeros.
    bytes: Vec<u8>,
    length: usize,
}

impl BitWriter {
    /// The bits written so far.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn flag(&mut self, is_set: bool) {
        if self.length.is_multiple_of(8) {
            self.bytes.push(0);
        }
        self.bytes[self.length / 8] |= u8::from(is_set) << (7 - self.length % 8);
        self.length += 1;
    }

    /// The lowest `width` bits of `value`.
    pub fn field(&mut self, value: u64, width: u32) {
        for bit in (0..width).rev() {
            self.flag(value >> bit & 1 == 1);
        }
    }

    /// The exponential Golomb code: `value + 2^order` in binary, after a zero for each of its bits
    /// beyond `order + 1`.
    pub fn golomb(&mut self, value: u64, order: u32) {
        let shifted = u128::from(value) + (1 << order);
        self.field(0, shifted.ilog2() - order);
        self.flag(true);
        self.field(shifted as u64, shifted.ilog2());
    }

    pub fn signed_golomb(&mut self, value: i64, order: u32) {
        self.golomb(zigzag(value), order);
    }

    /// The first `length` bits of `bytes`.
    pub fn prefix(&mut self, bytes: &[u8], length: usize) {
        for (at, &byte) in bytes[..length.div_ceil(8)].iter().enumerate() {
            let width = (length - 8 * at).min(8);
            let spare = self.length.next_multiple_of(8) - self.length;
            let kept = byte & (0xff00u16 >> width) as u8;
            let [joined, rest] = (u16::from(kept) << spare).to_be_bytes();
            if let Some(last) = self.bytes.last_mut() {
                *last |= joined;
            }
            self.bytes.extend((width > spare).then_some(rest));
            self.length += width;
        }
    }

    /// With zeros up to a whole byte.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

#[derive(Debug)]
pub struct BitReader<'a> {
    bytes: &'a [u8],
    /// The bits that have been read. It never passes the end of `bytes`.
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The bits that are still to be read.
    pub fn left(&self) -> usize {
        8 * self.bytes.len() - self.position
    }

    pub fn flag(&mut self) -> Result<bool, Malformed> {
        let byte = self.bytes.get(self.position / 8).ok_or(CUT_SHORT)?;
        let is_set = byte >> (7 - self.position % 8) & 1 == 1;
        self.position += 1;
        Ok(is_set)
    }

    /// `width` is at most 64.
    pub fn field(&mut self, width: u32) -> Result<u64, Malformed> {
        (0..width).try_fold(0, |value, _| Ok(value << 1 | u64::from(self.flag()?)))
    }

    pub fn golomb(&mut self, order: u32) -> Result<u64, Malformed> {
        const TOO_LARGE: Malformed = Malformed("a number in it has over 64 bits");
        let mut width = order;
        while !self.flag()? {
            width += 1;
            if width > 64 {
                return Err(TOO_LARGE);
            }
        }
        let shifted = 1 << width | u128::from(self.field(width)?);
        u64::try_from(shifted - (1 << order)).map_err(|_| TOO_LARGE)
    }

    pub fn signed_golomb(&mut self, order: u32) -> Result<i64, Malformed> {
        self.golomb(order).map(unzigzag)
    }

    /// A Golomb code that counts something, of which there may be `most`.
    pub fn count(&mut self, order: u32, most: usize) -> Result<usize, Malformed> {
        let count = usize::try_from(self.golomb(order)?).ok().filter(|&count| count <= most);
        count.ok_or(Malformed("a count in it is past its limit"))
    }

    /// Appends the next `length` bits to `out`, with zeros up to a whole byte.
    pub fn prefix(&mut self, length: usize, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if length > self.left() {
            return Err(CUT_SHORT);
        }
        for done in (0..length).step_by(8) {
            let width = (length - done).min(8);
            let at = self.position / 8;
            let pair = [self.bytes[at], self.bytes.get(at + 1).copied().unwrap_or(0)];
            let [byte, _] = (u16::from_be_bytes(pair) << (self.position % 8)).to_be_bytes();
            out.push(byte & (0xff00u16 >> width) as u8);
            self.position += width;
        }
        Ok(())
    }

    /// Fails unless only zeros are left.
    pub fn finish(mut self) -> Result<(), Malformed> {
        while self.left() > 0 {
            if self.flag()? {
                return Err(Malformed("more follows its last sample"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn golomb_codes_are_the_usual_ones() {
        let mut bits = BitWriter::default();
        // 1, 010, 00100 and 0110.
        [(0, 0), (1, 0), (3, 0), (4, 1)].into_iter().for_each(|(n, order)| bits.golomb(n, order));
        assert_eq!(bits.into_bytes(), [0b1010_0010, 0b0011_0000]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_is_read(
            number in prop_oneof![any::<i64>(), -9i64..9, Just(i64::MIN)],
            order in 0..44u32,
            code in any::<[u8; 3]>(),
            length in 0..=24usize,
        ) {
            let mut bits = BitWriter::default();
            bits.signed_golomb(number, order);
            prop_assert_eq!(bits.length(), golomb_bits(zigzag(number), order) as usize);
            bits.prefix(&code, length);
            bits.flag(true);

            let bytes = bits.into_bytes();
            let mut bits = BitReader::new(&bytes);
            let mut read = Vec::new();
            prop_assert_eq!(bits.signed_golomb(order), Ok(number));
            bits.prefix(length, &mut read).unwrap();
            prop_assert_eq!(read.len(), length.div_ceil(8));
            for bit in 0..8 * read.len() {
                let of = |bytes: &[u8]| bytes[bit / 8] >> (7 - bit % 8) & 1;
                prop_assert_eq!(of(&read), if bit < length { of(&code) } else { 0 });
            }
            prop_assert_eq!((bits.flag(), bits.finish()), (Ok(true), Ok(())));
        }
    }
}
