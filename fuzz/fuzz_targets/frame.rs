//! A frame from a link. What is read from one, packed again, must read the same.
#![no_main]

use sidewire_model::{
    Bits, EncoderId, FrameOptions, Quantiser,
    frame::{Frame, Layout, MOST_BYTES, Packer, Stamp},
};

libfuzzer_sys::fuzz_target!(|input: (i64, &[u8])| {
    let Ok(frame) = Frame::read(input.1, input.0) else { return };
    let new = &frame.samples[frame.repeated..];
    let rung = Quantiser { k: frame.code_bits, bits: Bits::ONE }.whole();
    let mut options = FrameOptions::default().with_size(MOST_BYTES);
    options.frame_samples = Some(new.len().min(3));
    let Ok(layout) = Layout::new(options, Bits::ONE, rung, Stamp::Whole) else { return };

    let mut packer = Packer::new(layout, EncoderId(0), 0, 0);
    new.iter().take(8).for_each(|sample| packer.push(sample.clone()));
    let frames = std::iter::from_fn(|| packer.take(0));
    let again: Vec<_> =
        frames.flat_map(|each| Frame::read(&each.bytes, 0).unwrap().samples).collect();
    assert_eq!(again, new[..new.len().min(8)]);
});
