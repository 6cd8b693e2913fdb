//! Chooses the usual ImageNet training crop: 8% to 100% of the area, with sides between 3:4 and 4:3.

use fastrand::Rng;

const WIDEST: f64 = 4.0 / 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crop {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
}

impl Crop {
    pub fn random(full_width: usize, full_height: usize, rng: &mut Rng) -> Self {
        for _ in 0..10 {
            let area = (full_width * full_height) as f64 * (0.08 + 0.92 * rng.f64());
            let aspect = WIDEST.powf(2.0 * rng.f64() - 1.0);
            let width = (area * aspect).sqrt().round() as usize;
            let height = (area / aspect).sqrt().round() as usize;
            if (1..=full_width).contains(&width) && (1..=full_height).contains(&height) {
                return Self {
                    left: rng.usize(..=full_width - width),
                    top: rng.usize(..=full_height - height),
                    width,
                    height,
                };
            }
        }
        // A very long image rarely holds such a crop, so take its middle.
        let longest = (full_width.min(full_height) as f64 * WIDEST) as usize;
        let (width, height) = (full_width.min(longest), full_height.min(longest));
        Self {
            left: (full_width - width) / 2,
            top: (full_height - height) / 2,
            width,
            height,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crop_is_never_empty_and_stays_inside() {
        let mut rng = Rng::with_seed(1);
        for (width, height) in [(1, 1), (1, 900), (900, 2), (500, 375)] {
            for _ in 0..1000 {
                let crop = Crop::random(width, height, &mut rng);
                assert!(
                    crop.width > 0 && crop.left + crop.width <= width,
                    "{crop:?}"
                );
                assert!(
                    crop.height > 0 && crop.top + crop.height <= height,
                    "{crop:?}"
                );
            }
        }
    }
}
