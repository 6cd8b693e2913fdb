//! Draws the JPEG files of the generated dataset. Each class has its own tint and stripes, so a model can
//! learn them, and grain makes them as costly to decode as a photograph.

use anyhow::Result;
use fastrand::Rng;
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

/// A file that stands to `image_size` as a typical 500 x 375 photograph stands to 224.
pub fn jpeg(label: u32, image_size: u16, rng: &mut Rng) -> Result<Vec<u8>> {
    let side = |usual: u32| (u32::from(image_size) * usual / 224).min(2048) as u16;
    let (width, height) = (side(500), side(375));
    let mut class = Rng::with_seed(label.into());
    let tint = [(); 3].map(|()| class.u8(16..160));
    let (across, down) = (class.usize(1..12), class.usize(1..12));
    let phase = rng.usize(..128);

    let mut pixels = Vec::with_capacity(usize::from(width) * usize::from(height) * 3);
    for y in 0..usize::from(height) {
        for x in 0..usize::from(width) {
            let stripe = (((x * across + y * down + phase) % 128) as u8).abs_diff(64);
            let light = stripe + rng.u8(..16);
            pixels.extend(tint.map(|channel| channel + light));
        }
    }
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, 90);
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    encoder.encode(&pixels, width, height, ColorType::Rgb)?;
    Ok(file)
}
