//! A small classifier, whose step on a CPU costs about as much as decoding its images.

use tch::nn::{self, ConvConfig, SequentialT};

pub fn new(vars: &nn::Path, classes: i64) -> SequentialT {
    let mut net = nn::seq_t();
    let mut channels = 3;
    // Each stage is (channels, kernel, stride, padding). The first cuts the image into 4 x 4 patches.
    for (stage, (out, kernel, stride, padding)) in [(16, 4, 4, 0), (32, 3, 2, 1), (64, 3, 2, 1)]
        .into_iter()
        .enumerate()
    {
        let vars = vars / stage;
        let config = ConvConfig {
            stride,
            padding,
            bias: false,
            ..Default::default()
        };
        net = net
            .add(nn::conv2d(&vars / "conv", channels, out, kernel, config))
            .add(nn::batch_norm2d(&vars / "norm", out, Default::default()))
            .add_fn(|x| x.relu());
        channels = out;
    }
    net.add_fn(|x| x.adaptive_avg_pool2d([1, 1]).flatten(1, -1))
        .add(nn::linear(
            vars / "head",
            channels,
            classes,
            Default::default(),
        ))
}
