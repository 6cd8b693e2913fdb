//! A decoder-only transformer in GPT-2's shape: learned positions, pre-norm blocks, fused causal attention,
//! and an output layer that shares the token embedding.

use tch::Tensor;
use tch::nn::{self, Init, LayerNorm, Linear, LinearConfig, Module};

use crate::failure::Failure;
use crate::settings::Settings;

const WEIGHTS: Init = Init::Randn {
    mean: 0.0,
    stdev: 0.02,
};

#[derive(Debug)]
pub struct Gpt {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt {
    pub fn new(vars: &nn::Path, settings: &Settings) -> Result<Self, Failure> {
        let width = i64::from(settings.width.get());
        let heads = i64::from(settings.heads.get());
        let seq_len = i64::from(settings.seq_len.get());
        if width % heads != 0 {
            return Err(Failure::config(
                format!("a width of {width} cannot be split among {heads} heads"),
                "set heads to a divisor of width",
            ));
        }
        Ok(Self {
            tokens: vars.var("tokens", &[settings.vocab.get().into(), width], WEIGHTS),
            positions: vars.var("positions", &[seq_len, width], WEIGHTS),
            blocks: (0..settings.layers.get())
                .map(|layer| Block::new(&(vars / layer), width, heads))
                .collect(),
            norm: nn::layer_norm(vars / "norm", vec![width], Default::default()),
        })
    }
}

impl Module for Gpt {
    fn forward(&self, ids: &Tensor) -> Tensor {
        let embedded = Tensor::embedding(&self.tokens, ids, -1, false, false) + &self.positions;
        let hidden = self
            .blocks
            .iter()
            .fold(embedded, |x, block| block.forward(&x));
        hidden
            .apply(&self.norm)
            .linear::<&Tensor>(&self.tokens, None)
    }
}

#[derive(Debug)]
struct Block {
    heads: i64,
    attention_norm: LayerNorm,
    qkv: Linear,
    mix: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(vars: &nn::Path, width: i64, heads: i64) -> Self {
        let config = LinearConfig {
            ws_init: WEIGHTS,
            bs_init: Some(Init::Const(0.0)),
            bias: true,
        };
        let linear = |name: &str, from, to| nn::linear(vars / name, from, to, config);
        let norm = |name: &str| nn::layer_norm(vars / name, vec![width], Default::default());
        Self {
            heads,
            attention_norm: norm("attention_norm"),
            qkv: linear("qkv", width, 3 * width),
            mix: linear("mix", width, width),
            mlp_norm: norm("mlp_norm"),
            up: linear("up", width, 4 * width),
            down: linear("down", 4 * width, width),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let x = x + self.attend(&x.apply(&self.attention_norm));
        &x + x
            .apply(&self.mlp_norm)
            .apply(&self.up)
            .gelu("none")
            .apply(&self.down)
    }

    fn attend(&self, x: &Tensor) -> Tensor {
        let qkv = x.apply(&self.qkv).chunk(3, -1);
        let [q, k, v] = [0, 1, 2].map(|i| qkv[i].unflatten(-1, [self.heads, -1]).transpose(1, 2));
        Tensor::scaled_dot_product_attention::<Tensor>(&q, &k, &v, None, 0.0, true, None, false)
            .transpose(1, 2)
            .flatten(2, -1)
            .apply(&self.mix)
    }
}
