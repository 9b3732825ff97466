//! Keys. One that stays the same, or that comes in its usual turn, costs nothing.

use std::collections::HashMap;

use sidewire_data::limits::{MESSAGE_BYTES, NAME_BYTES};

use super::{
    bits::{BitReader, BitWriter, Malformed},
    series::{read_series, write_series},
};

/// Once the table holds this many keys or bytes, it starts again. The cloud has one for each stream.
const MOST_KEYS: usize = 256;
const MOST_BYTES: usize = 8 << 10;
const LENGTH_ORDER: u32 = 3;

/// What stands for a key: one of these two, or else `KNOWN` plus its place in the table.
const EXPECTED: u64 = 0;
const NEW: u64 = 1;
const KNOWN: u64 = 2;

#[derive(Debug, Clone)]
struct Entry {
    key: String,
    /// The place of the key that followed this one last time, or at first its own.
    successor: usize,
}

/// The keys that have gone by. A writer and its reader each keep one, and the two stay equal.
#[derive(Debug, Clone, Default)]
pub struct KeyTable {
    entries: Vec<Entry>,
    /// Of all the keys.
    bytes: usize,
    /// The place of the last key, unless the table is empty.
    last: usize,
}

impl KeyTable {
    fn expected(&self) -> Option<usize> {
        self.entries.get(self.last).map(|entry| entry.successor)
    }

    fn go_to(&mut self, place: usize) {
        self.entries[self.last].successor = place;
        self.last = place;
    }

    fn add(&mut self, key: String) {
        if self.entries.len() == MOST_KEYS || self.bytes >= MOST_BYTES {
            *self = Self::default();
        }
        let place = self.entries.len();
        self.bytes += key.len();
        self.entries.push(Entry { key, successor: place });
        self.go_to(place);
    }

    /// A series with what stands for each key, and then the length and bytes of each new one.
    pub fn write<'a>(&mut self, bits: &mut BitWriter, keys: impl Iterator<Item = &'a str>) {
        let known = self.entries.iter().map(|entry| entry.key.clone());
        let mut places: HashMap<String, usize> = known.zip(0..).collect();
        let mut symbols = Vec::new();
        let mut new_keys = Vec::new();
        for key in keys {
            if let Some(&place) = places.get(key) {
                let is_expected = self.expected() == Some(place);
                symbols.push(if is_expected { EXPECTED } else { KNOWN + place as u64 });
                self.go_to(place);
                continue;
            }
            symbols.push(NEW);
            new_keys.push(key);
            self.add(key.to_owned());
            if self.last == 0 {
                places.clear();
            }
            places.insert(key.to_owned(), self.last);
        }

        write_series(bits, &symbols);
        for key in new_keys {
            bits.golomb(key.len() as u64, LENGTH_ORDER);
            bits.prefix(key.as_bytes(), 8 * key.len());
        }
    }

    pub fn read(
        &mut self,
        bits: &mut BitReader<'_>,
        count: usize,
    ) -> Result<Vec<String>, Malformed> {
        let mut keys = Vec::with_capacity(count);
        let mut bytes = 0;
        for symbol in read_series(bits, count)? {
            if symbol == NEW {
                let mut key = Vec::new();
                let length = bits.count(LENGTH_ORDER, NAME_BYTES)?;
                bits.prefix(8 * length, &mut key)?;
                self.add(String::from_utf8(key).map_err(|_| Malformed("a key is not UTF-8"))?);
            } else {
                let named = symbol.checked_sub(KNOWN).map(|place| place as usize);
                let place = named.or(self.expected()).filter(|&place| place < self.entries.len());
                self.go_to(place.ok_or(Malformed("it names a key that has not been sent"))?);
            }
            let key = &self.entries[self.last].key;
            bytes += key.len();
            if bytes > MESSAGE_BYTES {
                return Err(Malformed("its keys pass the limit of 4 MiB"));
            }
            keys.push(key.clone());
        }
        Ok(keys)
    }
}
