//! Profiles the steps that `ORCHESTRATE_PROFILE` names, and reports their costliest operators.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::events::Events;
use crate::failure::Failure;
use crate::torch::Backend;
use crate::torch::profiler::{self, Kind, Span};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Orders {
    skip: u64,
    steps: u64,
    top: usize,
    shapes: bool,
    memory: bool,
    stacks: bool,
}

pub struct Profiler {
    orders: Orders,
    backend: Backend,
    events: Events,
}

impl Profiler {
    pub fn if_asked(backend: Backend) -> Result<Option<Self>> {
        let Ok(text) = std::env::var("ORCHESTRATE_PROFILE") else {
            return Ok(None);
        };
        let orders = serde_json::from_str(&text).map_err(|error| {
            Failure::config(format!("ORCHESTRATE_PROFILE: {error}"), "unset it")
        })?;
        Ok(Events::open()?.map(|events| Self {
            orders,
            backend,
            events,
        }))
    }

    /// Call it before each step, with the number of steps queued so far.
    pub fn at_step(&mut self, queued: u64) -> Result<()> {
        let Orders {
            skip,
            steps,
            shapes,
            memory,
            stacks,
            ..
        } = self.orders;
        if queued != skip && queued != skip.saturating_add(steps) {
            return Ok(());
        }
        self.backend.mark()?.wait(Duration::from_millis(1))?;
        if queued == skip {
            return profiler::start(self.backend.is_cuda(), shapes, memory, stacks);
        }
        self.events
            .event("profile", summarise(profiler::stop()?, self.orders))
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

fn summarise(mut spans: Vec<Span>, orders: Orders) -> Value {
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
    let describe = |([name, shapes, stack], cost): &([&str; 3], Cost)| {
        json!({
            "name": name,
            "gpu_ms": gpu_ms(cost.gpu_ns),
            "cpu_ms": ms(cost.cpu_ns),
            "calls": cost.calls,
            "shapes": Some(shapes).filter(|shapes| !shapes.is_empty()),
            "memory_mb": orders.memory.then(|| cost.bytes as f64 / (1024.0 * 1024.0)),
            "stack": stack.lines().take(5).collect::<Vec<_>>(),
        })
    };
    json!({
        "steps": orders.steps,
        "gpu_ms": gpu_ms(all_gpu_ns),
        "cpu_ms": ms(total(|cost| cost.cpu_ns)),
        "operations": ranked.iter().take(orders.top).map(describe).collect::<Vec<_>>(),
    })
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
        let profile = summarise(
            spans,
            Orders {
                top: 3,
                ..Orders::default()
            },
        );
        let row = |i: usize| {
            ["name", "gpu_ms", "cpu_ms"].map(|key| profile["operations"][i][key].clone())
        };
        assert_eq!(
            json!([row(0), row(1), row(2)]),
            json!([
                ["addmm", 40.0, 6.0],
                ["relu", 5.0, 1.0],
                ["linear", 0.0, 4.0]
            ])
        );
        assert_eq!(profile["gpu_ms"], 45.0);
    }
}
