//! The memory of a training job, from its description alone.

use serde::Serialize;

use super::network::{Network, Widths};

const MIB: f64 = 1024.0 * 1024.0;
/// What the driver takes for a process and its kernels, as seen on an H200. Smaller GPUs take less.
pub const CONTEXT_MB: f64 = 828.0;
/// cuBLAS keeps a workspace for the forward thread and one for the backward thread.
const WORKSPACES_MB: f64 = 64.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Fp32,
    /// bf16 or fp16 under autocast, with fp32 weights.
    Mixed,
    /// Weights, gradients and optimizer state in 16 bits too.
    Half,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub network: Network,
    pub precision: Precision,
    /// Values that the optimizer keeps for each parameter.
    pub moments: u32,
    /// Models that train at once, in one process.
    pub models: u32,
}

/// In MiB. The parts add up to the peak of the whole process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Breakdown {
    /// With the 16-bit copies that autocast makes.
    pub weights_mb: f64,
    pub gradients_mb: f64,
    pub optimizer_mb: f64,
    pub batches_mb: f64,
    pub activations_mb: f64,
    /// The CUDA context, library workspaces, and the backward pass's working memory.
    pub overhead_mb: f64,
}

impl Breakdown {
    pub fn process_mb(&self) -> f64 {
        self.weights_mb
            + self.gradients_mb
            + self.optimizer_mb
            + self.batches_mb
            + self.activations_mb
            + self.overhead_mb
    }

    pub fn reserved_mb(&self) -> f64 {
        self.process_mb() - CONTEXT_MB
    }
}

impl Recipe {
    fn widths(&self) -> Widths {
        match self.precision {
            Precision::Fp32 => Widths {
                weight: 4.0,
                activation: 4.0,
            },
            Precision::Mixed => Widths {
                weight: 4.0,
                activation: 2.0,
            },
            Precision::Half => Widths {
                weight: 2.0,
                activation: 2.0,
            },
        }
    }

    /// Of one model.
    pub fn parameters(&self) -> u64 {
        self.network.count(self.widths()).parameters as u64
    }

    pub fn at(&self, batch: u32) -> Breakdown {
        let widths = self.widths();
        let counts = self.network.count(widths);
        let mb = |bytes: f64| bytes * f64::from(self.models) / MIB;
        let (weights, batch) = (counts.parameters * widths.weight, f64::from(batch));
        let copies = if self.precision == Precision::Mixed {
            counts.parameters * widths.activation
        } else {
            0.0
        };
        Breakdown {
            weights_mb: mb(weights + copies),
            gradients_mb: mb(weights),
            optimizer_mb: mb(weights * f64::from(self.moments)),
            batches_mb: mb(batch * counts.input),
            activations_mb: mb(batch * counts.saved),
            overhead_mb: CONTEXT_MB + WORKSPACES_MB + mb(batch * counts.working),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Images, Transformer};
    use super::*;

    const IMAGENET: Images = Images {
        side: 224,
        classes: 1000,
    };
    const GPT2: Transformer = Transformer {
        layers: 12,
        width: 768,
        vocab: 50257,
        seq_len: 1024,
    };

    fn adamw(network: Network, precision: Precision) -> Recipe {
        Recipe {
            network,
            precision,
            moments: 2,
            models: 1,
        }
    }

    fn assert_near(recipe: &Recipe, reserved: &[(u32, f64)], within: f64) {
        for &(batch, measured) in reserved {
            let estimate = recipe.at(batch).reserved_mb();
            assert!(
                (estimate / measured - 1.0).abs() < within,
                "batch {batch}: {estimate} for {measured}"
            );
        }
    }

    #[test]
    fn parameter_counts_are_the_published_ones() {
        let counts = [
            Network::Resnet18(IMAGENET),
            Network::Resnet50(IMAGENET),
            Network::Gpt(GPT2),
        ];
        assert_eq!(
            counts.map(|net| adamw(net, Precision::Fp32).parameters()),
            [11_689_512, 25_557_032, 124_439_808]
        );
    }

    /// Reserved MiB on an H200: PyTorch at each batch, then plain tch in fp32.
    #[test]
    fn resnet50_is_near_what_a_gpu_reserved() {
        let mixed = adamw(Network::Resnet50(IMAGENET), Precision::Mixed);
        assert_near(
            &mixed,
            &[
                (8, 824.0),
                (16, 1246.0),
                (32, 2012.0),
                (64, 3488.0),
                (256, 12778.0),
            ],
            0.07,
        );
        assert_near(
            &adamw(Network::Resnet50(IMAGENET), Precision::Fp32),
            &[(256, 22.5 * 1024.0)],
            0.07,
        );
    }

    /// Reserved MiB of a PyTorch GPT on an H200.
    #[test]
    fn gpt_is_near_what_a_gpu_reserved() {
        let recipe = adamw(
            Network::Gpt(Transformer {
                seq_len: 512,
                ..GPT2
            }),
            Precision::Mixed,
        );
        assert_near(
            &recipe,
            &[(8, 6212.0), (32, 18790.0), (64, 36600.0), (128, 72340.0)],
            0.10,
        );
    }
}
