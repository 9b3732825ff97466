//! A stream's batches, plain or packed. Packed again, each must read the same.
#![no_main]

use prost::Message;
use sidewire_proto::v1;
use sidewire_service::wire::{BatchCodec, read_hello};

libfuzzer_sys::fuzz_target!(|messages: Vec<&[u8]>| {
    let hello = read_hello(v1::Open::default());
    let [mut stream, mut writer, mut reader] = [(); 3].map(|()| BatchCodec::new(&hello));
    let mut next_seq = 0;
    for bytes in messages {
        let plain = v1::Batch::decode(bytes);
        let message = plain.unwrap_or(v1::Batch { packed: bytes.to_vec(), ..Default::default() });
        let Ok(batch) = stream.read(message) else { return };
        let has_a_long_key = batch.keys.iter().any(|key| key.len() > 1024);
        if batch.first_seq < next_seq || batch.code_bytes() > 1024 || has_a_long_key {
            return;
        }
        next_seq = batch.seqs().end;
        let again = reader.read(writer.write_packed(&batch)).unwrap();
        assert_eq!(
            (again.seqs(), &again.codes, &again.times),
            (batch.seqs(), &batch.codes, &batch.times)
        );
        assert!(
            again
                .samples("")
                .zip(batch.samples(""))
                .all(|(a, b)| (a.key, a.suspect) == (b.key, b.suspect))
        );
    }
});
