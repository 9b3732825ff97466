//! A batch's samples as one string of bits, for the stream's field `Batch.packed`.

use sidewire_model::packing::{
    BitReader, BitWriter, Gaps, KeyTable, Malformed, read_marks, read_series, write_marks,
    write_series,
};

use crate::delivery::{BATCH_SAMPLES, Batch, CODE_BYTES};

const COUNT_ORDER: u32 = 2;

/// What one stream's earlier batches have said. The two ends keep equal ones.
#[derive(Debug, Clone)]
pub(crate) struct StreamState {
    pub(crate) gaps: Gaps,
    keys: KeyTable,
}

impl StreamState {
    /// `time` is the hello's.
    pub(crate) fn new(time: i64) -> Self {
        Self { gaps: Gaps { time, gap: 0 }, keys: KeyTable::default() }
    }

    pub(crate) fn write(&mut self, batch: &Batch) -> Vec<u8> {
        let codes = || batch.codes.bytes.chunks(batch.code_bytes());
        // Zeros at the end of every code are left out, which spares the padding of a short rung.
        let last_bytes = codes().fold(0x80, |all, code| all | code[code.len() - 1]);
        let code_bits = 8 * batch.code_bytes() - last_bytes.trailing_zeros() as usize;

        let mut bits = BitWriter::default();
        bits.golomb(batch.count() as u64 - 1, COUNT_ORDER);
        bits.golomb(code_bits as u64 - 1, COUNT_ORDER);
        let changes: Vec<u64> = batch.times.iter().map(|&time| self.gaps.change_to(time)).collect();
        write_series(&mut bits, &changes);

        let has_marks = batch.suspects.iter().any(Option::is_some);
        bits.flag(has_marks);
        if has_marks {
            write_marks(&mut bits, &batch.suspects);
        }
        let has_keys = batch.key_bytes() > 0;
        bits.flag(has_keys);
        if has_keys {
            self.keys.write(&mut bits, batch.keys.iter().map(String::as_str));
        }
        codes().for_each(|code| bits.prefix(code, code_bits));
        bits.into_bytes()
    }

    /// Gives `batch`, which has no samples yet, those in `bytes`.
    pub(crate) fn read(&mut self, bytes: &[u8], batch: &mut Batch) -> Result<(), Malformed> {
        let mut bits = BitReader::new(bytes);
        let count = 1 + bits.count(COUNT_ORDER, BATCH_SAMPLES - 1)?;
        let code_bits = 1 + bits.count(COUNT_ORDER, 8 * CODE_BYTES - 1)?;
        let changes = read_series(&mut bits, count)?;
        batch.times = changes.into_iter().map(|change| self.gaps.time_after(change)).collect();
        if bits.flag()? {
            batch.suspects = read_marks(&mut bits, count)?;
        }
        if bits.flag()? {
            batch.keys = self.keys.read(&mut bits, count)?;
        }
        for _ in 0..count {
            bits.prefix(code_bits, &mut batch.codes.bytes)?;
        }
        bits.finish()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use sidewire_model::Suspect;

    use super::*;
    use crate::delivery::{Codes, Origin};

    fn batch(bytes: Vec<u8>, times: Vec<i64>) -> Batch {
        Batch::new(Origin::from_numbers(1, 1), Codes { k: 1, bytes }, times)
    }

    #[test]
    fn any_batches_come_back_as_they_were() {
        let rng = &mut StdRng::seed_from_u64(1);
        let mut writer = StreamState::new(5);
        let mut reader = StreamState::new(5);
        for _ in 0..2000 {
            let count = rng.random_range(1..200);
            let mask = *[0xff, 0xf0, 0x80, 0].choose(rng).unwrap();
            let reach = *[1, 1000, i64::MAX].choose(rng).unwrap();
            let different_keys = *[1, 3, 1000].choose(rng).unwrap();
            let bytes = (0..count * rng.random_range(1..4)).map(|_| rng.random::<u8>() & mask);
            let bytes = bytes.collect();
            let mut sent =
                batch(bytes, (0..count).map(|_| rng.random_range(-reach..reach)).collect());
            if rng.random() {
                let key = |_| "é".repeat(40) + &rng.random_range(0..different_keys).to_string();
                sent.keys = (0..count).map(key).collect();
                let marks = [None, Some(Suspect::Missing), Some(Suspect::OutOfRange)];
                sent.suspects = (0..count).map(|_| *marks.choose(rng).unwrap()).collect();
                sent.suspects[0] = marks[1];
            }
            let mut received = batch(Vec::new(), Vec::new());
            reader.read(&writer.write(&sent), &mut received).unwrap();
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn regular_times_and_keys_that_take_turns_add_nothing_to_the_codes() {
        let mut packing = StreamState::new(0);
        let sizes = (0..3).map(|round| {
            let times = (0..60).map(|at| 1280 * (60 * round + at)).collect();
            let keys = (0..60).map(|at| format!("room {}", at % 20)).collect();
            packing.write(&Batch { keys, ..batch(vec![0x50; 60], times) }).len()
        });
        assert_eq!(sizes.last(), Some(60 / 2 + 3));
    }
}
