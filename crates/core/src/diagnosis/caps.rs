//! Why more workers would not feed the job any faster.

use orchestrate_protocol::costs::Costs;
use serde::Serialize;

use crate::hardware::Hardware;
use crate::outcome::Outcome;

/// Less timed loading than this many seconds says nothing.
const LEAST_SECONDS: f64 = 0.2;
/// A worker whose process computes this many times as much as its own thread has a pool of threads. Sending
/// its batches takes another thread too.
const THREADED: f64 = 1.5;
/// Less than a sector for each sample comes from a late import or the like, and not from the data.
const SECTOR_BYTES: f64 = 512.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "cap", rename_all = "snake_case")]
pub enum Cap {
    /// Each worker delivers the whole stream.
    Unsplit,
    /// The stream has data for only so many workers.
    Shards {
        shards: u32,
    },
    /// The workers wait for this share of their time, and not for a core.
    Waiting {
        share: f64,
        reads_storage: bool,
    },
    /// Each worker keeps so many threads at work, and together they outnumber the cores.
    Threads {
        each: f64,
        cores: u32,
    },
    /// A quota or an affinity leaves the job only some of the machine's cores, and it uses them.
    Quota {
        cores: u32,
        of: u32,
    },
    Cores {
        cores: u32,
    },
}

/// The share of the workers' time in which they neither ran nor could have.
fn waiting_share(costs: &Costs) -> Option<f64> {
    let it = costs.workers;
    let at_work = (it.thread_cpu + it.queued?).max(it.process_cpu);
    (it.wall > LEAST_SECONDS).then(|| (1.0 - at_work / it.wall).max(0.0))
}

/// The one that binds first. `ranks` share the cores.
pub(super) fn cap(costs: &Costs, best: &Outcome, hardware: &Hardware, ranks: u32) -> Option<Cap> {
    if let Some(shards) = costs.shards {
        return Some(Cap::Shards { shards });
    }
    let (clocks, cores) = (costs.workers, hardware.usable_cores);
    // Each rank's training thread takes a core too.
    let outnumber = |each: f64| {
        (f64::from(best.num_workers) * each + 1.0) * f64::from(ranks) >= f64::from(cores)
    };
    // First, as any other thread outweighs one that hardly computes.
    if let Some(share) = waiting_share(costs).filter(|&share| share > 0.5) {
        let reads_storage = best
            .usage
            .storage_bytes_per_sample
            .is_some_and(|bytes| bytes >= SECTOR_BYTES);
        return Some(Cap::Waiting {
            share,
            reads_storage,
        });
    }
    let each = clocks.process_cpu / clocks.thread_cpu;
    if clocks.thread_cpu > 0.0 && clocks.process_cpu > LEAST_SECONDS && each > THREADED {
        return outnumber(each).then_some(Cap::Threads { each, cores });
    }
    outnumber(1.0).then_some(match hardware.logical_cores {
        Some(of) if of > cores => Cap::Quota { cores, of },
        _ => Cap::Cores { cores },
    })
}
