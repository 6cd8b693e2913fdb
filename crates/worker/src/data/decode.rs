//! Turns a JPEG or PNG file into one training image: a random crop, resized, and mirrored half of the time.
//! A JPEG is decoded only as far down as the crop reaches.

use std::io::Cursor;

use anyhow::{Context, Result, bail};
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use fastrand::Rng;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use super::crop::Crop;

/// Holds the buffers that one image can leave to the next.
#[derive(Default)]
pub struct Decoder {
    /// RGB rows, from the top of the image.
    pixels: Vec<u8>,
    resizer: Resizer,
}

impl Decoder {
    /// Writes `size` x `size` RGB pixels to `out`.
    pub fn sample(&mut self, file: &[u8], size: u16, rng: &mut Rng, out: &mut [u8]) -> Result<()> {
        // By content, since public datasets hold PNG files that are named .jpg.
        let (width, crop) = match file {
            [0xFF, 0xD8, ..] => self.jpeg(file, rng)?,
            [0x89, b'P', b'N', b'G', ..] => self.png(file, rng)?,
            _ => bail!("it is neither JPEG nor PNG"),
        };
        let rows = &self.pixels[crop.top * width * 3..][..crop.height * width * 3];
        let source = TypedImageRef::<U8x3>::from_buffer(width as u32, crop.height as u32, rows)?;
        let mut target = TypedImage::<U8x3>::from_buffer(size.into(), size.into(), out)?;
        let options = ResizeOptions::new()
            .resize_alg(ResizeAlg::Convolution(FilterType::Bilinear))
            .crop(crop.left as f64, 0.0, crop.width as f64, crop.height as f64);
        self.resizer.resize_typed(&source, &mut target, &options)?;
        if rng.bool() {
            for row in out.as_chunks_mut::<3>().0.chunks_exact_mut(size.into()) {
                row.reverse();
            }
        }
        Ok(())
    }

    /// Returns the image's width and the crop, whose rows are then in `pixels`.
    fn jpeg(&mut self, file: &[u8], rng: &mut Rng) -> Result<(usize, Crop)> {
        let options = DecoderOptions::new_fast()
            .jpeg_set_out_colorspace(ColorSpace::RGB)
            .set_max_width(u16::MAX.into())
            .set_max_height(u16::MAX.into());
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
        decoder.decode_headers()?;
        let size = decoder
            .dimensions()
            .filter(|(width, height)| width * height > 0);
        let (width, height) = size.context("it has no pixels")?;
        let crop = Crop::random(width, height, rng);

        let (stride, bottom) = (width * 3, crop.top + crop.height);
        let pixels = grown(&mut self.pixels, bottom * stride)?;
        let mut scan = decoder.scanline_output();
        while scan.output_scanline() < bottom {
            let rest = &mut pixels[scan.output_scanline() * stride..];
            match scan.read_scanlines(rest, stride)? {
                ScanlineReadStatus::RowsProcessed { rows: 1.. } => {}
                _ => bail!("the file is cut short"),
            }
        }
        Ok((width, crop))
    }

    fn png(&mut self, file: &[u8], rng: &mut Rng) -> Result<(usize, Crop)> {
        let mut decoder = png::Decoder::new(Cursor::new(file));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        let mut frame = Vec::new();
        let bytes = reader.output_buffer_size().context("it is too large")?;
        let info = reader.next_frame(grown(&mut frame, bytes)?)?;
        let (width, height) = (info.width as usize, info.height as usize);

        let rgb = grown(&mut self.pixels, width * height * 3)?
            .as_chunks_mut::<3>()
            .0;
        for (rgb, pixel) in rgb
            .iter_mut()
            .zip(frame.chunks_exact(info.color_type.samples()))
        {
            *rgb = match *pixel {
                [red, green, blue, ..] => [red, green, blue],
                _ => [pixel[0]; 3],
            };
        }
        Ok((width, Crop::random(width, height, rng)))
    }
}

/// The first `length` bytes of `buffer`. The length comes from a file, so a refusal must not abort the process.
fn grown(buffer: &mut Vec<u8>, length: usize) -> Result<&mut [u8]> {
    if buffer.len() < length {
        buffer.try_reserve_exact(length - buffer.len())?;
        buffer.resize(length, 0);
    }
    Ok(&mut buffer[..length])
}

#[cfg(test)]
mod tests {
    use jpeg_encoder::{ColorType, Encoder};

    use super::*;

    #[test]
    fn a_sample_shows_its_crop_and_is_sometimes_mirrored() {
        // Red is the column and green is the row, so a pixel says where it came from.
        let pixels: Vec<u8> = (0..200)
            .flat_map(|y| (0..250).flat_map(move |x| [x, y, 90]))
            .collect();
        let mut file = Vec::new();
        Encoder::new(&mut file, 95)
            .encode(&pixels, 250, 200, ColorType::Rgb)
            .unwrap();

        let (mut decoder, mut out, mut mirrored) = (Decoder::default(), [0; 32 * 32 * 3], 0);
        for seed in 0..40 {
            let crop = Crop::random(250, 200, &mut Rng::with_seed(seed));
            decoder
                .sample(&file, 32, &mut Rng::with_seed(seed), &mut out)
                .unwrap();
            let (first, last) = (&out[..3], &out[out.len() - 3..]);
            mirrored += usize::from(first[0] > last[0]);
            let seen = [
                first[0].min(last[0]),
                first[0].max(last[0]),
                first[1],
                last[1],
            ];
            let wanted = [
                crop.left,
                crop.left + crop.width,
                crop.top,
                crop.top + crop.height,
            ];
            let near = |(&seen, wanted): (&u8, usize)| usize::from(seen).abs_diff(wanted) <= 8;
            assert!(
                seen.iter().zip(wanted).all(near),
                "{seen:?} is not {crop:?}"
            );
        }
        assert!(
            (10..=30).contains(&mirrored),
            "{mirrored} of 40 were mirrored"
        );
    }
}
