//! What the worker needs from libtorch and the driver beyond tch. The only place where CPU and CUDA differ.

mod backend;
mod driver;
pub mod libraries;
mod mark;
pub mod profiler;
pub mod shim;

pub use backend::Backend;
pub use mark::Mark;
