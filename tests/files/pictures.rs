//! Image files, as Pillow writes them.

use sidewire_data::{Array, ReadOptions, Table};

use crate::support::{QUICK, Scratch, has};

const SCRIPT: &str = "
import numpy as np
from PIL import Image, ImageOps
grey = Image.fromarray(np.arange(0, 240, 20, dtype='u1').reshape(3, 4))
grey.save('grey.png')
grey.convert('RGB').save('colour.png')
for turn in range(1, 9):
    exif = Image.Exif()
    exif[274] = turn
    grey.save(f'turned{turn}.jpg', exif=exif, quality=100)
    ImageOps.exif_transpose(Image.open(f'turned{turn}.jpg')).save(f'upright{turn}.png')
Image.fromarray(np.array([[30000, 30010]], 'u2')).save('thermal.png')
Image.fromarray(np.array([[[0, 0, 0, 255], [9, 200, 9, 0]]], 'u1')).save('ink.png')
noise = np.random.default_rng(1).integers(0, 255, (64, 64, 3), 'u1')
Image.fromarray(noise).save('whole.jpg')
open('cut.jpg', 'wb').write(open('whole.jpg', 'rb').read()[:2000])
";

fn drawn() -> Option<Scratch> {
    has("python3 -c 'import PIL, numpy'").then(|| {
        let scratch = Scratch::new();
        scratch.write("draw.py", SCRIPT);
        scratch.shell("python3 draw.py").ok();
        scratch
    })
}

fn pixels(
    scratch: &Scratch,
    name: &str,
    shape: Option<[usize; 3]>,
) -> sidewire_data::Result<Array> {
    scratch.write("one.csv", format!("path\n{name}\n"));
    Table::read(&scratch.path("one.csv"), &ReadOptions::default())?.records[0]
        .cell("path")?
        .image(shape)
}

#[test]
fn orientation_depth_and_alpha_are_kept_and_a_cut_file_is_refused() {
    let Some(scratch) = drawn() else { return };
    for turn in 1..=8 {
        let [turned, upright] = [format!("turned{turn}.jpg"), format!("upright{turn}.png")]
            .map(|name| pixels(&scratch, &name, None).unwrap());
        assert_eq!(turned.shape, upright.shape);
        assert!(
            turned.values.iter().zip(&upright.values).all(|(a, b)| (a - b).abs() <= 2.0),
            "{turn}"
        );
    }
    let thermal = pixels(&scratch, "thermal.png", None).unwrap().values;
    assert!((257.0 * (thermal[1] - thermal[0]) - 10.0).abs() < 0.1, "{thermal:?}");
    assert_eq!(pixels(&scratch, "ink.png", None).unwrap().values, [0., 0., 0., 255., 255., 255.]);
    assert_eq!(pixels(&scratch, "ink.png", Some([1, 2, 2])).unwrap().values, [0., 255., 255., 0.]);
    assert!(pixels(&scratch, "whole.jpg", None).is_ok());
    assert!(pixels(&scratch, "cut.jpg", None).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn a_column_has_the_channels_of_all_its_images_and_their_pixels_count_as_memory() {
    let Some(scratch) = drawn() else { return };
    let train = |names: [&str; 2], flags: &str| {
        let rows = (0..40).map(|n| format!("{},{}", names[n % 2], n % 2));
        scratch.write_lines("rows.csv", std::iter::once("path,y".into()).chain(rows));
        scratch.run(&format!(
            "train rows.csv --x path --label y --effort 0.01 --out model --json {QUICK} {flags}"
        ))
    };
    for (second, channels) in [("thermal.png", 1), ("colour.png", 3), ("ink.png", 4)] {
        let shape = &train(["grey.png", second], "").ok().json()["columns"][0]["shape"];
        assert_eq!(shape, &serde_json::json!([3, 4, channels]));
    }
    train(["whole.jpg"; 2], "--memory-limit 200KiB").refused(&["memory limit"]);
}
