//! What the settled options come to: the plan of what to measure, and how to run it.

use orchestrate_common::error::Result;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_run::options::RunOptions;

use super::effective_batch::EffectiveBatch;
use super::options::Options;
use super::run_command::RunCommand;

impl Options {
    pub fn plan(&self, mode: Mode, command: &dyn RunCommand, hardware: &Hardware) -> Result<Plan> {
        let defaults = Plan::default();
        let mut plan = Plan {
            mode,
            space: command.space(self, hardware)?,
            prune: !self.no_prune,
            warmup_steps: self.warmup_steps,
            measure_steps: self.measure_steps,
            confirm: self.confirm.unwrap_or(defaults.confirm),
            soak_seconds: self.soak,
            no_checks: self.no_checks,
            check_seconds: self.check_time,
            max_ram_mb: self.max_ram.and_then(|amount| amount.of(hardware.ram_mb)),
            effective_batch: self.fixed_effective_batch(),
            free_batch: self.effective_batch == Some(EffectiveBatch::Free),
            ..defaults
        };
        self.ranking.apply(&mut plan);
        command.adapt_plan(self, &mut plan);
        Ok(plan)
    }

    pub fn fixed_effective_batch(&self) -> Option<u32> {
        self.effective_batch?.samples()
    }

    /// The values that may be any text, and so a secret.
    pub(super) fn free_text(&self) -> Vec<String> {
        let axes = self
            .axis
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        let settings = self.set.iter().map(|(key, value)| (key, value));
        let pairs = axes
            .chain(settings)
            .map(|(name, value)| format!("{name}={value}"));
        pairs.chain(self.cluster.sbatch.clone()).collect()
    }

    pub(super) fn for_running(&self) -> RunOptions {
        RunOptions {
            budget: self.budget,
            timeout: self.timeout,
            stall_timeout: self.stall_timeout,
            no_fork: self.no_fork,
            keep_scratch: self.keep_scratch,
            retry_failed: self.retry_failed,
            fresh: self.fresh,
            accept_changes: self.accept_changes,
            workers_given: self.workers.is_some(),
            cluster: self.cluster.clone(),
        }
    }
}
