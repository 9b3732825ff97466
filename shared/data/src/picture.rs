//! Cells that name images.

use std::io::Cursor;

use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, imageops::FilterType,
    metadata::Orientation,
};

use crate::{
    cell::Cell,
    error::{Error, Result, quote},
    value::Array,
};

const WHITE: f32 = 255.0;

/// What an image file is like, the right way up.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct PictureFacts {
    /// In pixels.
    pub height: usize,
    /// In pixels.
    pub width: usize,
    /// Whether it is stored in colour.
    pub has_colour: bool,
    /// Whether some pixel is not opaque.
    pub has_transparency: bool,
}

/// The decoder fills a cut JPEG with grey and reports nothing. A thumbnail has an end marker of
/// its own, so the segments before the first scan are stepped over.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let mut rest = bytes.get(2..).unwrap_or_default();
    loop {
        rest = match *rest {
            [0xff, 0xff, ..] => &rest[1..],
            [0xff, marker, high, low, ..] if marker != START_OF_SCAN => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => return rest.windows(2).any(|pair| pair == END_OF_IMAGE),
        };
    }
}

impl Cell<'_> {
    fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        let name = self.text().ok().flatten().unwrap_or_default();
        self.error(format!("expected a PNG or JPEG image at {}: {cause}", quote(&name)))
    }

    fn decoder(&self) -> Result<impl ImageDecoder + use<>> {
        let bytes = self.file_bytes(|cause| self.unreadable(cause))?;
        let format = image::guess_format(&bytes).map_err(|error| self.unreadable(error))?;
        if format == ImageFormat::Jpeg && !jpeg_is_whole(&bytes) {
            return Err(self.unreadable("the file is cut short"));
        }
        let decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder();
        let decoder = decoder.map_err(|error| self.unreadable(error))?;
        self.record.check_memory(decoder.total_bytes()).map_err(|error| self.unreadable(error))?;
        Ok(decoder)
    }

    /// It decodes the pixels only if the file has an alpha channel.
    pub fn picture_facts(&self) -> Result<PictureFacts> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let mut decoder = self.decoder()?;
        let (mut width, mut height) = decoder.dimensions();
        if matches!(
            decoder.orientation(),
            Ok(Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
        ) {
            std::mem::swap(&mut width, &mut height);
        }
        let colour = decoder.color_type();
        let has_transparency = colour.has_alpha() && {
            let image =
                DynamicImage::from_decoder(decoder).map_err(|error| self.unreadable(error))?;
            is_transparent(&image)
        };
        Ok(PictureFacts {
            height: height as usize,
            width: width as usize,
            has_colour: colour.has_color(),
            has_transparency,
        })
    }

    /// The image that the cell names, the right way up, as height x width x channels from 0 to 255.
    /// 16 bits give fractions. Colours are as they look on white, and a second or fourth channel
    /// is alpha. It is converted to `shape` where one is given.
    pub fn image(&self, shape: Option<[usize; 3]>) -> Result<Array> {
        let mut decoder = self.decoder()?;
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let mut image =
            DynamicImage::from_decoder(decoder).map_err(|error| self.unreadable(error))?;
        image.apply_orientation(orientation);

        let own_channels = if image.color().has_color() { 3 } else { 1 };
        let own = [image.height() as usize, image.width() as usize, own_channels];
        let [height, width, channels] = shape.unwrap_or(own);
        if !(1..=4).contains(&channels) {
            return Err(self.error(format!("expected {channels} channels, found a picture")));
        }
        if is_transparent(&image) {
            image = on_white(image);
        }
        if [height, width] != own[..2] {
            image = image.resize_exact(width as u32, height as u32, FilterType::Triangle);
        }
        Ok(Array { shape: vec![height, width, channels], values: levels(image, channels) })
    }
}

fn is_transparent(image: &DynamicImage) -> bool {
    image.color().has_alpha() && image.to_luma_alpha8().pixels().any(|pixel| pixel.0[1] < u8::MAX)
}

/// The colour under a transparent pixel is whatever the file's writer left there.
fn on_white(image: DynamicImage) -> DynamicImage {
    let mut pixels = image.into_rgba16();
    for pixel in pixels.pixels_mut() {
        let [colours @ .., alpha] = &mut pixel.0;
        let darkness = |level: u16| u32::from(!level) * u32::from(*alpha) / u32::from(u16::MAX);
        colours.iter_mut().for_each(|level| *level = !(darkness(*level) as u16));
    }
    pixels.into()
}

fn levels(image: DynamicImage, channels: usize) -> Vec<f32> {
    if image.color().bytes_per_pixel() == image.color().channel_count() {
        let bytes = match channels {
            1 => image.into_luma8().into_raw(),
            2 => image.into_luma_alpha8().into_raw(),
            3 => image.into_rgb8().into_raw(),
            _ => image.into_rgba8().into_raw(),
        };
        return bytes.into_iter().map(f32::from).collect();
    }
    let words = match channels {
        1 => image.into_luma16().into_raw(),
        2 => image.into_luma_alpha16().into_raw(),
        3 => image.into_rgb16().into_raw(),
        _ => image.into_rgba16().into_raw(),
    };
    words.into_iter().map(|word| f32::from(word) * WHITE / f32::from(u16::MAX)).collect()
}
