//! Turns decoded pixels into a model's input on the device, so that only bytes cross the bus.

use tch::{Device, Kind, Tensor};

const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Maps the `[N, H, W, 3]` bytes of [`Images`](crate::Images) to `[N, 3, H, W]` floats, by ImageNet's statistics.
pub struct Normalise {
    // A whole row long: the CPU does not vectorise a broadcast over 3 elements.
    scale: Tensor,
    shift: Tensor,
    channels_last: bool,
}

impl Normalise {
    pub fn new(image_size: u16, device: Device, channels_last: bool) -> Self {
        let row = |pixel: [f32; 3]| Tensor::from_slice(&pixel.repeat(image_size.into())).to(device);
        Self {
            scale: row(DEVIATION.map(|deviation| 1.0 / (255.0 * deviation))),
            shift: row([0, 1, 2].map(|c| -MEAN[c] / DEVIATION[c])),
            channels_last,
        }
    }

    pub fn apply(&self, pixels: &Tensor) -> Tensor {
        let mut rows = pixels.flatten(2, -1).to_kind(Kind::Float);
        rows *= &self.scale;
        rows += &self.shift;
        let images = rows.view_as(pixels).permute([0, 3, 1, 2]);
        if self.channels_last {
            images
        } else {
            images.contiguous()
        }
    }
}
