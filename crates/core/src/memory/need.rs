//! What a job whose shapes vary needs of a GPU. Its allocator keeps a block for each new size, and gives the
//! idle ones back before it runs out, so its reserved peak says little.

/// The peaks of the tensors and of the gaps between them. They seldom come at once, so this errs high.
pub fn need_mb(reserved: f64, allocated: Option<f64>, fragmented: Option<f64>) -> f64 {
    let held = allocated.zip(fragmented);
    held.map_or(reserved, |(tensors, gaps)| reserved.min(tensors + gaps))
}
