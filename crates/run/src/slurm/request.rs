//! What each job asks of Slurm: the user's options, and a fair share of a node where they say nothing.

use orchestrate_common::error::Result;
use orchestrate_common::secrets;
use orchestrate_core::placeholders;

use super::client::call;
use crate::cluster_options::ClusterOptions;

/// Where nodes have no GPUs to go by: a core for each of a default grid's workers.
const USUAL_CORES: u32 = 8;

/// The flags of `sbatch`. Later ones win, so the user's own come last.
pub fn flags(options: &ClusterOptions) -> Result<Vec<String>> {
    let has = |names: &[&str]| {
        options
            .sbatch
            .iter()
            .any(|flag| names.iter().any(|name| flag.starts_with(name)))
    };
    let passed = options
        .sbatch
        .iter()
        .rev()
        .find_map(|flag| flag.strip_prefix("--partition="));
    let inherited = std::env::var("SBATCH_PARTITION").ok();
    let partition = passed
        .or(options.slurm_partition.as_deref())
        .or(inherited.as_deref());
    let listing = call(
        "sinfo",
        &["--noheader", "--exact", "--all", "--format=%P|%c|%G"].map(String::from),
        "",
    )?;
    let nodes = node_sizes(&listing, partition);

    let usual = options
        .gpus_per_trial
        .or(nodes.iter().any(|&(_, gpus)| gpus > 0).then_some(1));
    let gres = options
        .slurm_gpus
        .clone()
        .or(usual.map(|count| count.to_string()));
    let gpus: u32 = gres
        .as_deref()
        .and_then(|gres| gres.rsplit(':').next()?.parse().ok())
        .unwrap_or(0);
    let share = |&(cores, of): &(u32, u32)| match gpus {
        0 => Some(cores.min(USUAL_CORES)),
        _ => (of >= gpus).then(|| (cores * gpus / of).max(1)),
    };
    let cores = options.slurm_cpus.or(nodes.iter().filter_map(share).min());

    let gres = if gpus == 0 || has(&["--gpus", "-G"]) {
        None
    } else {
        gres
    };
    let cores = if has(&["--cpus-per-gpu"]) {
        None
    } else {
        cores
    };
    let named = [
        ("partition", options.slurm_partition.clone()),
        ("account", options.slurm_account.clone()),
        ("gres", gres.map(|gres| format!("gpu:{gres}"))),
        ("cpus-per-task", cores.map(|cores| cores.to_string())),
        ("mem", options.slurm_mem.clone()),
        ("time", options.slurm_time.clone()),
    ];
    // A secret in a stored flag has been replaced by its variable's name.
    let reveal = |flag: &String| placeholders::fill(flag, secrets::reveal);
    let named = named
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    Ok(named.chain(options.sbatch.iter().map(reveal)).collect())
}

/// (cores, GPUs) of each kind of node in the named partitions, or in the default one.
fn node_sizes(listing: &str, partitions: Option<&str>) -> Vec<(u32, u32)> {
    let size = |line: &str| {
        let [partition, cores, gres] = line.trim().split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_wanted = partitions.map_or(partition.ends_with('*'), |names| {
            names
                .split(',')
                .any(|name| name == partition.trim_end_matches('*'))
        });
        let count = |entry: &str| {
            entry
                .strip_prefix("gpu:")?
                .split('(')
                .next()?
                .rsplit(':')
                .next()?
                .parse::<u32>()
                .ok()
        };
        let cores = cores.trim_end_matches('+').parse().ok()?;
        is_wanted.then(|| (cores, gres.split(',').filter_map(count).sum()))
    };
    listing.lines().filter_map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::node_sizes;

    #[test]
    fn reads_the_nodes_of_the_wanted_partitions() {
        let listing = "cpu*|128|(null)\nbig|64+|gpu:a100:4(S:0,1),shard:8\nbig|32|gpu:2\n";
        assert_eq!(node_sizes(listing, None), [(128, 0)]);
        assert_eq!(node_sizes(listing, Some("other,big")), [(64, 4), (32, 2)]);
    }
}
