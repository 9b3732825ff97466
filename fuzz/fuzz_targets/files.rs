//! Every file format, and every reading of each cell. The first byte chooses the format.
#![no_main]

use sidewire_data::{Format, ReadOptions, Reader};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else { return };
    let format =
        [Format::Csv, Format::Jsonl, Format::Npz, Format::Parquet][usize::from(choice % 4)];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let options = ReadOptions {
        format: Some(format),
        memory_limit: "64MiB".parse().unwrap(),
        ..ReadOptions::default()
    };
    let Ok(reader) = Reader::open(file.path(), &options) else { return };
    for record in reader.take(20).flatten() {
        for cell in record.cells() {
            assert!(cell.number().ok().flatten().is_none_or(f64::is_finite));
            let time = cell.time().ok().flatten().map(|time| time.to_string());
            drop((time, cell.key(), cell.items(), cell.array(&[2]), cell.to_json()));
        }
    }
});
