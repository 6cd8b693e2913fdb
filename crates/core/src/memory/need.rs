//! What a job whose shapes vary needs of a GPU. Its allocator keeps a block for each new size, and gives the
//! idle ones back before it runs out, so its reserved peak says little.

use orchestrate_protocol::checks::{Check, Kind, Standing};

use crate::stats::largest;

/// The peaks of the tensors and of the gaps between them. They seldom come at once, so this errs high.
pub fn need_mb(reserved: f64, allocated: Option<f64>, fragmented: Option<f64>) -> f64 {
    let held = allocated.zip(fragmented);
    held.map_or(reserved, |(tensors, gaps)| reserved.min(tensors + gaps))
}

/// The gaps at the very time when a trial's tensors were largest, if it came through its worst batch. That step
/// follows real ones with the cache emptied, so it still meets each gap that the allocator could not give back.
pub fn worst_gaps_mb(checks: &[Check]) -> Option<f64> {
    let worst = checks.iter().find(|it| it.check == Kind::WorstBatch)?;
    if worst.result != Standing::Passed || worst.rungs.is_empty() {
        return None;
    }
    let of_batch = checks.iter().filter(|it| !it.is_beyond_batch);
    let rungs = of_batch.flat_map(|it| &it.rungs);
    let tensors = largest(rungs.clone().filter_map(|it| it.allocated_mb))?;
    Some(largest(rungs.filter_map(|it| it.vram_mb))? - tensors)
}
