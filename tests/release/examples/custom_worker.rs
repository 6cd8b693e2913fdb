//! A worker for your own tch model and dataset: here, a small network that learns the pitch of a noisy tone.
//!
//!     cargo build --release -p orchestrate-worker --example custom_worker
//!     orchestrate grid --batch 16..256 --workers 0..4 -- \
//!         target/release/examples/custom_worker -b {batch} -w {workers} -o {output} --measure_steps 1000000000

use orchestrate_worker::tch::{Reduction, Tensor, nn};
use orchestrate_worker::{Batch, Dataset, Job, Loading, Result};

const TONES: usize = 10_000;
const LENGTH: usize = 512;

struct Tones;

fn pitch(index: usize) -> f32 {
    index as f32 / TONES as f32
}

impl Dataset for Tones {
    fn size(&self) -> usize {
        TONES
    }

    // The loader's threads call this, so it is the place for reading, decoding and augmenting.
    fn load(&self, indices: &[usize], loading: &mut Loading) -> Result<Batch> {
        let inputs = loading.tensor(&[indices.len(), LENGTH], |waves: &mut [f32], rng| {
            for (wave, &index) in waves.chunks_exact_mut(LENGTH).zip(indices) {
                for (time, level) in wave.iter_mut().enumerate() {
                    *level = (0.1 * pitch(index) * time as f32).sin() + 0.2 * (rng.f32() - 0.5);
                }
            }
            Ok(())
        })?;
        // Any CPU tensor will do. `loading.tensor` only saves a copy on the way to a GPU.
        let pitches: Vec<f32> = indices.iter().map(|&index| pitch(index)).collect();
        let targets = Tensor::from_slice(&pitches).unsqueeze(1);
        Ok(Batch { inputs, targets })
    }
}

fn main() {
    orchestrate_worker::run(|setup| {
        let net = nn::seq()
            .add(nn::linear(
                &setup.vars / "hidden",
                LENGTH as i64,
                128,
                Default::default(),
            ))
            .add_fn(Tensor::relu)
            .add(nn::linear(
                &setup.vars / "pitch",
                128,
                1,
                Default::default(),
            ));
        Ok(Job::new(Tones, move |batch| {
            Ok(batch
                .inputs
                .apply(&net)
                .mse_loss(&batch.targets, Reduction::Mean))
        }))
    })
}
