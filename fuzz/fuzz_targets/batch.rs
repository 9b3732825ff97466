//! A batch from the wire or the spool, and the codes in it.
#![no_main]

use prost::Message;
use sidewire_model::Quantiser;
use sidewire_proto::{Samples, v1};

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let Ok(batch) = v1::Batch::decode(input.1) else { return };
    let Ok(samples) = Samples::from_batch(batch, &mut v1::Open::default()) else { return };
    let again =
        Samples::from_batch(samples.to_batch(&mut v1::Open::default()), &mut v1::Open::default())
            .unwrap();
    assert_eq!((&again.codes, &again.times), (&samples.codes, &samples.times));

    let Ok(bits) = u32::from(input.0).try_into() else { return };
    let quantiser = Quantiser { k: 256, bits };
    let Ok(rung) = quantiser.rung(samples.k as usize) else { return };
    for at in 0..samples.count() {
        let Ok(code) = quantiser.code(samples.code(at), rung) else { return };
        let (mut packed, mut sent) = (Vec::new(), Vec::new());
        quantiser.pack(&code.values().collect::<Vec<_>>(), rung, &mut packed);
        bits.shorten(samples.code(at), rung, &mut sent);
        assert_eq!(packed, sent);
    }
});
