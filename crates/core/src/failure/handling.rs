//! How a run treats each cause of failure. A new cause does not compile until it has its line here.

use orchestrate_protocol::status::Cause;

#[derive(Clone, Copy, Debug, Default)]
pub struct Handling {
    /// Set for a cause that explains the errors after it, and that a program seldom gets over. Of several
    /// in one output, the lowest number wins. A trial that prints one and then sleeps is soon ended.
    pub root_priority: Option<u8>,
    /// Cells that fail alike this way stop the run, and run again when it is next taken up.
    pub may_fail_every_cell: bool,
    /// A fresh start checks a forked trial that failed this way.
    pub fork_may_cause: bool,
    /// Beside other trials, it may be their doing, so the cell runs again alone.
    pub crowding: Option<Crowding>,
    /// The host ran out of something that each worker takes more of.
    pub host_ran_out: bool,
}

/// Why a trial that ran beside others may have fared worse than it would alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crowding {
    SharedMemory,
    SharedCores,
    UsedAllItsCores,
}

pub fn handling(cause: Cause) -> Handling {
    let mut it = Handling::default();
    match cause {
        Cause::Shm => (it.root_priority, it.crowding) = (Some(0), Some(Crowding::SharedMemory)),
        Cause::OpenFiles => it.root_priority = Some(1),
        Cause::GpuOom => it.root_priority = Some(2),
        Cause::HostOom => (it.root_priority, it.crowding) = (Some(3), Some(Crowding::SharedMemory)),
        Cause::BatchTooLarge => it.root_priority = Some(4),
        Cause::BadConfig | Cause::Crash => {
            (it.may_fail_every_cell, it.fork_may_cause) = (true, true)
        }
        Cause::Hang | Cause::Nan => it.fork_may_cause = true,
        Cause::Killed => it.crowding = Some(Crowding::SharedMemory),
        Cause::TooSlow => it.crowding = Some(Crowding::SharedCores),
        Cause::Pruned | Cause::Budget => {}
    }
    it.host_ran_out = matches!(cause, Cause::HostOom | Cause::Shm | Cause::OpenFiles);
    it
}
