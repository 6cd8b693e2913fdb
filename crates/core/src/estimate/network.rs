//! Counts what a model holds during a training step, layer by layer, as autograd saves it.

/// The models that can be described without running them.
#[derive(Clone, Debug, PartialEq)]
pub enum Network {
    Convnet(Images),
    Resnet18(Images),
    Resnet50(Images),
    Gpt(Transformer),
    /// Linear layers of these widths, from the input to the logits, at each position of a sample.
    Dense {
        widths: Vec<u32>,
        positions: u32,
    },
    /// Only the count is known. Activations are those of a transformer of that size.
    Parameters {
        count: f64,
        seq_len: u32,
        vocab: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Images {
    pub side: u32,
    pub classes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transformer {
    pub layers: u32,
    pub width: u32,
    pub vocab: u32,
    pub seq_len: u32,
}

/// Bytes in an element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Widths {
    pub weight: f64,
    pub activation: f64,
}

/// All but the parameters are bytes for each sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub parameters: f64,
    pub input: f64,
    /// Kept from the forward pass for the backward pass.
    pub saved: f64,
    /// Gradients of activations, and the blocks that they leave in the allocator's cache.
    pub working: f64,
}

const LABEL: f64 = 8.0;

/// A stack of feature maps.
#[derive(Clone, Copy)]
struct Maps {
    channels: f64,
    side: f64,
}

impl Maps {
    fn elements(self) -> f64 {
        self.channels * self.side * self.side
    }
}

struct Walk {
    counts: Counts,
    widths: Widths,
}

impl Walk {
    /// The backward pass holds a gradient for an activation, and the one that it makes from that.
    fn save(&mut self, elements: f64) {
        self.counts.saved += elements * self.widths.activation;
        self.counts.working = self
            .counts
            .working
            .max(2.0 * elements * self.widths.activation);
    }

    /// The worker's batches come as bytes, of which the next is already on the GPU, and become floats.
    fn images(&mut self, side: u32) -> Maps {
        let maps = Maps {
            channels: 3.0,
            side: side.into(),
        };
        self.counts.input = maps.elements() * (2.0 + 4.0 - self.widths.activation) + LABEL;
        self.save(maps.elements());
        maps
    }

    /// A convolution and its batch norm, which saves the convolution's output.
    fn conv(&mut self, from: Maps, channels: f64, kernel: f64, stride: f64, padding: f64) -> Maps {
        let side = (((from.side + 2.0 * padding - kernel) / stride).floor() + 1.0).max(1.0);
        self.counts.parameters += channels * (from.channels * kernel * kernel + 2.0);
        self.kept(Maps { channels, side })
    }

    /// An output that is saved once: by its own layer as with ReLU, by the next, or by both.
    fn kept(&mut self, maps: Maps) -> Maps {
        self.save(maps.elements());
        maps
    }

    fn conv_relu(&mut self, from: Maps, channels: f64, kernel: f64, stride: f64) -> Maps {
        let maps = self.conv(from, channels, kernel, stride, (kernel / 2.0).floor());
        self.kept(maps)
    }

    /// Cross-entropy saves log-probabilities, under autocast also in fp32. Its gradients are as large, and
    /// with a large vocabulary each takes a block that nothing else can fill.
    fn loss(&mut self, logits: f64) {
        let Widths { weight, activation } = self.widths;
        let autocast = activation < weight;
        self.counts.saved += logits
            * if autocast {
                activation + 4.0
            } else {
                activation
            };
        let working = logits * if autocast { 8.0 } else { 2.5 * activation };
        self.counts.working = self.counts.working.max(working);
    }

    fn head(&mut self, features: f64, classes: u32) {
        self.counts.parameters += (features + 1.0) * f64::from(classes);
        self.save(features);
        self.loss(classes.into());
    }

    fn convnet(&mut self, images: Images) {
        let input = self.images(images.side);
        let patches = self.conv(input, 16.0, 4.0, 4.0, 0.0);
        let first = self.kept(patches);
        let last = [32.0, 64.0].into_iter().fold(first, |maps, channels| {
            self.conv_relu(maps, channels, 3.0, 2.0)
        });
        self.head(last.channels, images.classes);
    }

    fn resnet(&mut self, images: Images, depths: [u32; 4], bottleneck: bool) {
        let input = self.images(images.side);
        let stem = self.conv_relu(input, 64.0, 7.0, 2.0);
        let mut maps = self.kept(Maps {
            side: (stem.side / 2.0).ceil(),
            ..stem
        });
        // Max pooling saves an int64 index for each output.
        self.counts.saved += 8.0 * maps.elements();
        for (stage, (depth, channels)) in depths
            .into_iter()
            .zip([64.0, 128.0, 256.0, 512.0])
            .enumerate()
        {
            for block in 0..depth {
                let stride = if stage > 0 && block == 0 { 2.0 } else { 1.0 };
                let out = if bottleneck {
                    let narrow = self.conv_relu(maps, channels, 1.0, 1.0);
                    let mixed = self.conv_relu(narrow, channels, 3.0, stride);
                    self.conv_relu(mixed, 4.0 * channels, 1.0, 1.0)
                } else {
                    let mixed = self.conv_relu(maps, channels, 3.0, stride);
                    self.conv_relu(mixed, channels, 3.0, 1.0)
                };
                if out.channels != maps.channels {
                    self.conv(maps, out.channels, 1.0, stride, 0.0);
                }
                maps = out;
            }
        }
        self.head(maps.channels, images.classes);
    }

    /// Attention is fused, so nothing grows with the square of the sequence.
    fn transformer(&mut self, shape: Transformer) {
        let [layers, width, vocab, tokens] =
            [shape.layers, shape.width, shape.vocab, shape.seq_len].map(f64::from);
        let Widths { weight, activation } = self.widths;
        self.counts.parameters =
            (vocab + tokens + 2.0) * width + layers * (12.0 * width + 13.0) * width;
        self.counts.input = 2.0 * 2.0 * LABEL * tokens;
        // A norm saves the residual stream, which is as wide as the weights. The next layer saves its output.
        let norm = weight + activation;
        // Queries, keys, values and the attention's output; then the MLP before and after its GELU.
        let block = 2.0 * norm + (3.0 + 1.0 + 4.0 + 4.0) * activation;
        self.counts.saved = tokens * width * (layers * block + norm);
        self.counts.working = 2.0 * tokens * 4.0 * width * activation;
        self.loss(tokens * vocab);
    }

    fn dense(&mut self, widths: &[u32], positions: f64) {
        for pair in widths.windows(2) {
            self.counts.parameters += (f64::from(pair[0]) + 1.0) * f64::from(pair[1]);
            self.save(positions * f64::from(pair[0]));
        }
        let [first, last] =
            [widths.first(), widths.last()].map(|width| width.map_or(0.0, |&w| f64::from(w)));
        self.counts.input = positions * (4.0 * first + LABEL);
        self.loss(positions * last);
    }
}

impl Transformer {
    /// Public language models are about 128 times as wide as they are deep.
    pub fn of_size(parameters: f64, seq_len: u32, vocab: u32) -> Self {
        let width = ((parameters * 128.0 / 12.0).cbrt() / 64.0).round().max(1.0) * 64.0;
        let layers = (parameters / (12.0 * width * width)).round().max(1.0);
        Self {
            layers: layers as u32,
            width: width as u32,
            vocab,
            seq_len,
        }
    }
}

impl Network {
    pub fn count(&self, widths: Widths) -> Counts {
        let mut walk = Walk {
            counts: Counts::default(),
            widths,
        };
        match *self {
            Self::Convnet(images) => walk.convnet(images),
            Self::Resnet18(images) => walk.resnet(images, [2, 2, 2, 2], false),
            Self::Resnet50(images) => walk.resnet(images, [3, 4, 6, 3], true),
            Self::Gpt(shape) => walk.transformer(shape),
            Self::Dense {
                ref widths,
                positions,
            } => walk.dense(widths, positions.into()),
            Self::Parameters {
                count,
                seq_len,
                vocab,
            } => {
                walk.transformer(Transformer::of_size(count, seq_len, vocab));
                walk.counts.parameters = count;
            }
        }
        walk.counts
    }
}
