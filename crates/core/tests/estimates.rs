//! `estimate` against what the worker took on an H200, in bf16 with AdamW. `benchmarks/estimate.py` measured it.

use orchestrate_core::cell::Cell;
use orchestrate_core::estimate::{Estimate, Images, Network, Precision, Recipe, Transformer};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::outcome::{Outcome, VramSource};
use orchestrate_core::results::Results;
use orchestrate_core::trial::Trial;

/// The batch, and then the allocated, the reserved and the whole process's MiB.
type Peaks = [(u32, f64, f64, f64); 5];

const LARGE: Images = Images {
    side: 224,
    classes: 10,
};
const MEASURED: [(Network, Peaks); 4] = [
    (
        Network::Convnet(Images {
            side: 64,
            classes: 10,
        }),
        [
            (256, 93.8, 144.0, 972.0),
            (512, 122.3, 184.0, 1012.0),
            (768, 152.3, 222.0, 1050.0),
            (1024, 179.4, 226.0, 1054.0),
            (2048, 293.4, 402.0, 1230.0),
        ],
    ),
    (
        Network::Resnet18(LARGE),
        [
            (64, 1091.8, 1164.0, 1992.0),
            (128, 1975.0, 2056.0, 2884.0),
            (192, 2842.4, 2976.0, 3804.0),
            (256, 3716.2, 3872.0, 4700.0),
            (512, 7211.4, 7514.0, 8342.0),
        ],
    ),
    (
        Network::Resnet50(LARGE),
        [
            (32, 1817.6, 2018.0, 2846.0),
            (64, 3231.6, 3372.0, 4200.0),
            (96, 4647.2, 4724.0, 5552.0),
            (128, 6068.3, 6108.0, 6936.0),
            (256, 11706.9, 11760.0, 12588.0),
        ],
    ),
    (
        Network::Gpt(Transformer {
            layers: 12,
            width: 768,
            vocab: 50257,
            seq_len: 1024,
        }),
        [
            (4, 5018.2, 6304.0, 7132.0),
            (8, 8306.3, 10754.0, 11582.0),
            (12, 11580.7, 15232.0, 16060.0),
            (16, 14867.6, 19696.0, 20524.0),
            (24, 21442.2, 28616.0, 29444.0),
        ],
    ),
];

/// The allocator takes this much from the driver at a time for tensors of a few MiB.
const SEGMENT_MB: f64 = 20.0;

#[test]
fn a_built_in_model_is_estimated_within_15_percent() {
    for (network, peaks) in MEASURED {
        let recipe = Recipe {
            network,
            precision: Precision::Mixed,
            moments: 2,
            models: 1,
        };
        let errors =
            peaks.map(|(batch, .., process)| recipe.at(batch).process_mb() / process - 1.0);
        println!(
            "{:?} from the model: {:+.1?}%",
            recipe.network,
            errors.map(|error| 100.0 * error)
        );
        assert!(errors.iter().all(|error| error.abs() < 0.15));
    }
}

#[test]
fn a_run_predicts_other_batches_within_3_percent_or_a_few_segments() {
    for (network, [a, b, between, c, beyond]) in MEASURED {
        let mut results = Results::default();
        for (batch, allocated, reserved, process) in [a, b, c] {
            let mut outcome = Outcome::of(&Cell::new(batch, 0));
            (
                outcome.memory.peak_allocated_mb,
                outcome.memory.peak_reserved_mb,
            ) = (Some(allocated), Some(reserved));
            outcome.memory.saw_vram(Some(process), VramSource::Process);
            results.add(Trial {
                outcome,
                ..Trial::default()
            });
        }
        for (batch, .., process) in [between, beyond] {
            let estimate =
                Estimate::of_run(&results, Some(&[batch]), &Hardware::default()).unwrap();
            let miss = estimate.predictions[0].peak_mb - process;
            println!(
                "{network:?} at {batch}, from the run: {:+.1}%",
                100.0 * miss / process
            );
            assert!(miss.abs() < (0.03 * process).max(4.0 * SEGMENT_MB));
        }
    }
}
