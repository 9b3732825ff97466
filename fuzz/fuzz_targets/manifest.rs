//! A manifest, and a side row under its schema.
#![no_main]

use sidewire_data::Record;
use sidewire_model::Manifest;

const RELEASED: &[u8] = include_bytes!("../../tests/fixtures/v1/model/manifest.json");
static SOUND: std::sync::LazyLock<Manifest> =
    std::sync::LazyLock::new(|| Manifest::read(RELEASED, "").unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    Manifest::read(input, "manifest").ok();
    let (Ok(record), mut row) = (Record::from_json(input, "side row"), Vec::new()) else { return };
    let width = SOUND.side.encode(&record, &mut row).map_or(0, |()| SOUND.side.width());
    assert_eq!(row.len(), width);
});
