//! Why a job is slow, from what its trials sampled.

use orchestrate_core::cell::Cell;
use orchestrate_core::diagnosis::{Cap, Diagnosis, slow_warnings};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::outcome::{Outcome, Speed};
use orchestrate_core::parse::Amount;
use orchestrate_core::results::Results;
use orchestrate_core::sampled::{Sample, Sampled};
use orchestrate_core::scout::Brief;
use orchestrate_core::trial::Trial;
use serde_json::{Value, json};

fn diagnose(workers: u32, waits: f64, gpu_util: Option<f64>, costs: Value) -> Diagnosis {
    diagnose_after(None, workers, waits, gpu_util, costs)
}

/// Of a cell that runs 100 samples a second, on 4 of a machine's 16 cores.
fn diagnose_after(
    scout: Option<&Brief>,
    workers: u32,
    waits: f64,
    gpu_util: Option<f64>,
    costs: Value,
) -> Diagnosis {
    let cell = Cell::new(32, workers);
    let speed = Speed {
        reader_ratio: Some(waits),
        ..Speed::of(100.0, None)
    };
    let mut outcome = Outcome::new(&cell, Ok(speed));
    outcome.usage.avg_gpu_util = gpu_util;
    let trial = Trial {
        outcome: outcome.clone(),
        costs: Some(serde_json::from_value(costs).unwrap()),
        ..Trial::default()
    };
    let results = Results::new(vec![trial], &Default::default());
    let hardware = Hardware {
        usable_cores: 4,
        logical_cores: Some(16),
        ..Hardware::default()
    };
    Diagnosis::of(
        &outcome,
        results.get(&cell).unwrap(),
        &results,
        scout,
        &hardware,
    )
    .unwrap()
}

#[test]
fn time_spent_planning_new_shapes_is_neither_an_idle_gpu_nor_a_leak() {
    let speed = Speed {
        avg_batch_cost: Some(0.1),
        ..Speed::of(100.0, None)
    };
    let mut outcome = Outcome::new(&Cell::new(10, 0), Ok(speed));
    outcome.warmup_steps = Some(0);
    (
        outcome.usage.avg_gpu_util,
        outcome.memory.ram_growth_mb_per_min,
    ) = (Some(20.0), Some(500.0));
    let sample = |at, steps| Sample {
        at,
        steps,
        ..Sample::default()
    };
    let sampled = Sampled {
        samples: vec![sample(5.0, 1), sample(45.0, 100)],
        ..Sampled::default()
    };
    sampled.discount_planning(&mut outcome);
    assert_eq!(
        (
            outcome.usage.avg_gpu_util,
            outcome.memory.ram_growth_mb_per_min
        ),
        (Some(80.0), None)
    );
}

#[test]
fn a_function_counts_whole_and_its_removal_is_bounded_by_the_ceiling() {
    let costs = json!({"loader": [
        {"name": "Resize", "seconds": 4.0},
        {"name": "denoise", "line": "a.py:3", "seconds": 2.5},
        {"name": "denoise", "line": "a.py:4", "seconds": 3.5},
    ]});
    for (workers, waits, ceiling, without, needed) in [
        (2, 0.75, 400.0, 250.0, 8),
        (2, 0.5, 200.0, 200.0, 4),
        (0, 0.75, 400.0, 182.0, 3),
    ] {
        let it = diagnose(workers, waits, None, costs.clone());
        assert_eq!(
            (it.costs[0].name.as_str(), it.costs[0].share),
            ("denoise (a.py:4)", 0.6)
        );
        let limit = it.loader_limit.unwrap();
        assert_eq!(it.ceiling_ips, Some(ceiling));
        assert_eq!(limit.without_top_cost_ips.map(f64::round), Some(without));
        assert_eq!(limit.workers_for_ceiling, needed);
    }
    assert_eq!(diagnose(2, 0.01, None, costs).loader_limit, None);
}

#[test]
fn without_workers_a_free_loader_saves_no_more_than_the_waits() {
    for (workers, replayed, ceiling) in [(0, 160.0, 125.0), (0, 110.0, 110.0), (2, 160.0, 160.0)] {
        let turn = json!({
            "order": {"num_workers": 0, "batch_size": 32, "aim": "step_curve"},
            "reading": {"num_workers": 0, "batch_size": 32, "replay": true, "seconds": 32.0 / replayed, "wait": 0.0},
            "first_step_seconds": 0.3,
            "spent_seconds": 1.0,
        });
        let mut scout = Brief {
            batches: vec![32],
            workers: vec![0, 2],
            tolerance: 0.02,
            max_vram: Amount::Percent(90.0),
            baseline: None,
            patience: 1,
            keeping: Default::default(),
            log: Default::default(),
        };
        scout.log.turns.push(serde_json::from_value(turn).unwrap());
        let it = diagnose_after(Some(&scout), workers, 0.2, None, json!({}));
        assert_eq!(it.ceiling_ips.map(f64::round), Some(ceiling));
    }
}

#[test]
fn what_caps_the_workers() {
    let clocks = |thread: f64, process: f64, queued: f64| json!({"workers": {"wall": 8.0, "thread_cpu": thread, "process_cpu": process, "queued": queued}});
    let waiting = Cap::Waiting {
        share: 0.75,
        reads_storage: false,
    };
    for (workers, costs, cap) in [
        (1, json!({"shards": 1}), Some(Cap::Shards { shards: 1 })),
        (4, clocks(2.0, 2.0, 0.0), Some(waiting)),
        (4, clocks(1.0, 2.0, 0.0), Some(waiting)),
        (
            4,
            clocks(2.0, 2.0, 6.0),
            Some(Cap::Quota { cores: 4, of: 16 }),
        ),
        (
            2,
            clocks(4.0, 12.0, 4.0),
            Some(Cap::Threads {
                each: 3.0,
                cores: 4,
            }),
        ),
        (1, clocks(8.0, 8.0, 0.0), None),
    ] {
        assert_eq!(
            diagnose(workers, 0.5, None, costs)
                .loader_limit
                .unwrap()
                .cap,
            cap
        );
    }
}

#[test]
fn a_step_is_split_and_its_stalls_come_from_the_nearest_batch() {
    let costs = json!({"copy_seconds": 0.00125, "steps": [
        {"batch_size": 4, "seconds": 2.0, "stalls": {"a.py:9": 0.1}},
        {"batch_size": 48, "seconds": 2.0, "stalls": {"a.py:9": 1.0}},
    ]});
    let it = diagnose(2, 0.25, Some(50.0), costs);
    let step = it.step.unwrap();
    assert_eq!(
        (step.data, step.copy, step.gpu, step.host),
        (0.25, Some(0.125), Some(0.5), 0.125)
    );
    assert_eq!(
        (it.stalls[0].name.as_str(), it.stalls[0].share),
        ("a.py:9", 0.375)
    );
}

#[test]
fn only_warnings_about_speed_are_passed_on() {
    let output = "\
a.py:3: UserWarning: Creating a tensor from a list of numpy.ndarrays is extremely slow.
  warnings.warn('slow')
a.py:4: FutureWarning: `autocast` is deprecated.
loading slow_fast.pt for performance tests
a.py:5: UserWarning: The 'train_dataloader' does not have many workers, which may be slow.
a.py:6: UserWarning: Our suggested max number of worker in current system is 2. More might get it running slow.
W1226 10:00:00.1 7 torch/_dynamo/convert_frame.py:1016] [0/8] torch._dynamo hit config.recompile_limit (8)
a.py:3: UserWarning: Creating a tensor from a list of numpy.ndarrays is extremely slow.
";
    assert_eq!(
        slow_warnings(output),
        [
            "Creating a tensor from a list of numpy.ndarrays is extremely slow.",
            "torch._dynamo hit config.recompile_limit (8)"
        ]
    );
}
