//! Profiles the steps that `ORCHESTRATE_PROFILE` names, and reports their costliest operators.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use orchestrate_protocol::profile::{Operation, Profile, Profiling};
use orchestrate_protocol::variables;
use orchestrate_protocol::writer::EventWriter;

use crate::failure::Failure;
use crate::torch::Backend;
use crate::torch::profiler::{self, Kind, Span};

pub struct Profiler {
    asked: Profiling,
    backend: Backend,
    events: EventWriter,
}

impl Profiler {
    pub fn if_asked(backend: Backend) -> Result<Option<Self>> {
        let Ok(text) = std::env::var(variables::PROFILE) else {
            return Ok(None);
        };
        let asked = serde_json::from_str(&text).map_err(|error| {
            Failure::config(format!("{}: {error}", variables::PROFILE), "unset it")
        })?;
        Ok(EventWriter::from_env()?.map(|events| Self {
            asked,
            backend,
            events,
        }))
    }

    /// Call it before each step, with the number of steps queued so far.
    pub fn at_step(&self, queued: u64) -> Result<()> {
        let asked = self.asked;
        if queued != asked.skip && queued != asked.skip.saturating_add(asked.steps) {
            return Ok(());
        }
        self.backend.mark()?.wait(Duration::from_millis(1))?;
        if queued == asked.skip {
            let cuda = self.backend.is_cuda();
            return profiler::start(cuda, asked.shapes, asked.memory, asked.stacks);
        }
        Ok(self.events.profile(&summarise(profiler::stop()?, asked))?)
    }
}

/// What an operator cost by itself, without the operators that it called.
#[derive(Clone, Copy, Default)]
struct Cost {
    gpu_ns: u64,
    cpu_ns: u64,
    bytes: i64,
    calls: u64,
}

/// One cost for each span. `spans` are sorted by thread and then so that callers come first.
fn own_costs(spans: &[Span]) -> Vec<Cost> {
    let mut launched: HashMap<u64, u64> = HashMap::new();
    for kernel in spans.iter().filter(|span| span.kind == Kind::Kernel) {
        *launched.entry(kernel.id).or_default() += kernel.end_ns.saturating_sub(kernel.start_ns);
    }
    let mut costs = vec![Cost::default(); spans.len()];
    let mut open: Vec<usize> = Vec::new();
    for (index, span) in spans
        .iter()
        .enumerate()
        .filter(|(_, span)| span.kind != Kind::Kernel)
    {
        open.retain(|&outer| {
            spans[outer].thread == span.thread && spans[outer].end_ns > span.start_ns
        });
        let cpu_ns = span.end_ns.saturating_sub(span.start_ns);
        if let Some(&caller) = open.last() {
            costs[caller].cpu_ns = costs[caller].cpu_ns.saturating_sub(cpu_ns);
            costs[caller].bytes += span.bytes;
        }
        if span.kind == Kind::Operator {
            costs[index] = Cost {
                gpu_ns: launched.remove(&span.id).unwrap_or(0),
                cpu_ns,
                bytes: 0,
                calls: 1,
            };
            open.push(index);
        }
    }
    costs
}

fn summarise(mut spans: Vec<Span>, asked: Profiling) -> Profile {
    spans.sort_by_key(|span| (span.thread, span.start_ns, Reverse(span.end_ns)));
    let mut groups: BTreeMap<[&str; 3], Cost> = BTreeMap::new();
    for (span, cost) in spans
        .iter()
        .zip(own_costs(&spans))
        .filter(|(_, cost)| cost.calls > 0)
    {
        let sum = groups
            .entry([&span.name, &span.shapes, &span.stack])
            .or_default();
        sum.gpu_ns += cost.gpu_ns;
        sum.cpu_ns += cost.cpu_ns;
        sum.bytes += cost.bytes;
        sum.calls += 1;
    }
    let mut ranked: Vec<_> = groups.into_iter().collect();
    ranked.sort_by_key(|(_, cost)| Reverse((cost.gpu_ns, cost.cpu_ns)));
    let total = |of: fn(&Cost) -> u64| ranked.iter().map(|(_, cost)| of(cost)).sum::<u64>();
    let all_gpu_ns = total(|cost| cost.gpu_ns);
    let ms = |ns: u64| ns as f64 / 1e6;
    let gpu_ms = |ns| (all_gpu_ns > 0).then(|| ms(ns));
    let describe = |&([name, shapes, stack], cost): &([&str; 3], Cost)| Operation {
        name: name.to_owned(),
        gpu_ms: gpu_ms(cost.gpu_ns),
        cpu_ms: Some(ms(cost.cpu_ns)),
        calls: cost.calls,
        shapes: (!shapes.is_empty()).then(|| shapes.to_owned()),
        memory_mb: asked.memory.then(|| cost.bytes as f64 / (1024.0 * 1024.0)),
        stack: stack.lines().take(5).map(str::to_owned).collect(),
    };
    Profile {
        steps: asked.steps,
        gpu_ms: gpu_ms(all_gpu_ns),
        cpu_ms: Some(ms(total(|cost| cost.cpu_ns))),
        operations: ranked.iter().take(asked.top).map(describe).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(kind: Kind, name: &str, id: u64, from_ms: u64, to_ms: u64) -> Span {
        let (name, start_ns, end_ns) = (name.to_owned(), from_ms * 1_000_000, to_ms * 1_000_000);
        Span {
            kind,
            name,
            shapes: String::new(),
            stack: String::new(),
            thread: 1,
            start_ns,
            end_ns,
            id,
            bytes: 0,
        }
    }

    #[test]
    fn kernels_count_for_the_operator_that_launched_them_and_callers_only_for_themselves() {
        let spans = vec![
            span(Kind::Kernel, "gemm", 2, 5, 45),
            span(Kind::Operator, "linear", 1, 0, 10),
            span(Kind::Operator, "addmm", 2, 2, 8),
            span(Kind::Operator, "relu", 3, 10, 11),
            span(Kind::Kernel, "clamp", 3, 45, 50),
        ];
        let profile = summarise(spans, Profiling::default());
        let rows: Vec<_> = (profile.operations.iter())
            .map(|row| (row.name.as_str(), row.gpu_ms.unwrap(), row.cpu_ms.unwrap()))
            .collect();
        assert_eq!(
            rows,
            [
                ("addmm", 40.0, 6.0),
                ("relu", 5.0, 1.0),
                ("linear", 0.0, 4.0)
            ]
        );
        assert_eq!(profile.gpu_ms, Some(45.0));
    }
}
