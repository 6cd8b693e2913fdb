//! What Slurm has granted the job that this process is in. Not every site enforces it.

fn number(variable: &str) -> Option<u32> {
    std::env::var_os("SLURM_JOB_ID")?;
    let number = std::env::var(variable).ok()?.parse().ok()?;
    (number > 0).then_some(number)
}

pub fn cores() -> Option<u32> {
    number("SLURM_CPUS_ON_NODE")
}

pub fn ram_mb() -> Option<f64> {
    let by_core = || Some(f64::from(number("SLURM_MEM_PER_CPU")?) * f64::from(cores()?));
    number("SLURM_MEM_PER_NODE").map(f64::from).or_else(by_core)
}

pub fn node() -> Option<String> {
    std::env::var("SLURMD_NODENAME").ok()
}

/// As `squeue` shows it: `17`, or `17_3` for a task of an array.
pub fn job() -> Option<String> {
    let read = |variable| std::env::var(variable).ok();
    let task = read("SLURM_ARRAY_JOB_ID").zip(read("SLURM_ARRAY_TASK_ID"));
    task.map(|(array, task)| format!("{array}_{task}"))
        .or_else(|| read("SLURM_JOB_ID"))
}
