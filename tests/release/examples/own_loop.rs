//! A benchmark inside a Rust training loop. It runs alone, and as a trial.
//!
//!     cargo run --release -p orchestrate-loop --example own_loop -- 32 3 summary.json
//!     orchestrate grid --batch 8..256 --workers 0 -- target/release/examples/own_loop {batch} 1000

use std::error::Error;

use orchestrate_loop::Benchmark;

/// One step of gradient descent on a line. Returns the loss.
fn train(weight: &mut f64, batch: &[f64]) -> f64 {
    let mean =
        |of: &dyn Fn(f64) -> f64| batch.iter().map(|&x| of(x)).sum::<f64>() / batch.len() as f64;
    let (error, curvature) = (
        *weight - 3.0,
        mean(&|x| (0..2000).map(|k| (x + f64::from(k)).sin().powi(2)).sum()),
    );
    *weight -= 1e-5 * error * curvature;
    error * error * curvature
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let batch_size: usize = args.next().map_or(Ok(32), |word| word.parse())?;
    let epochs: usize = args.next().map_or(Ok(3), |word| word.parse())?;

    // With tch on a GPU, add `.synchronize(|| tch::Cuda::synchronize(0))`.
    let mut benchmark = Benchmark::new("train");
    let data: Vec<f64> = (0..2048).map(f64::from).collect();
    let mut weight = 0.0;
    for _ in 0..epochs {
        benchmark.start_epoch()?;
        for batch in data.chunks(batch_size) {
            let loss = train(&mut weight, batch);
            benchmark.record_batch(batch.len(), Some(loss))?;
        }
        benchmark.end_epoch()?;
    }
    benchmark.print_summary();
    if let Some(path) = args.next() {
        benchmark.save_json(path)?;
    }
    Ok(())
}
