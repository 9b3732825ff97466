//! Writes a network's layers as ONNX operators.

use super::{
    builder::{Attribute, Builder, Wire},
    network::{Activation, Convolution, Layer, Network, Standardise},
};

/// The name and width of a graph's input or output.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) name: &'static str,
    pub(crate) width: usize,
}

impl Network {
    /// The network as a whole ONNX model.
    pub(crate) fn to_onnx(&self, input: Port, output: Port) -> Vec<u8> {
        let opset = self.backbone().map_or(0, |backbone| backbone.opset());
        let mut graph = Builder { opset, ..Builder::default() };
        let row = graph.input(input.name, input.width);
        let out = self.write(&mut graph, &row);
        graph.finish(&out, output.name, output.width)
    }

    /// Adds the network to `graph`, reading `input`.
    pub(super) fn write(&self, graph: &mut Builder, input: &Wire) -> Wire {
        self.layers.iter().fold(input.clone(), |x, layer| write_layer(graph, layer, &x))
    }
}

fn write_layer(graph: &mut Builder, layer: &Layer, x: &Wire) -> Wire {
    match layer {
        Layer::Columns(positions) => graph.columns(x, positions.iter().copied()),
        Layer::Transpose { rows, columns } => {
            let matrix = graph.reshape(x, &[*rows, *columns]);
            let turned = graph.transpose(&matrix, &[0, 2, 1]);
            graph.reshape(&turned, &[rows * columns])
        }
        Layer::IsMissing => {
            let missing = graph.op("IsNaN", &[x]);
            let one = graph.numbers(&[], &[1.0]);
            let zero = graph.numbers(&[], &[0.0]);
            graph.op("Where", &[&missing, &one, &zero])
        }
        Layer::Standardise(standardise) => write_standardise(graph, standardise, x),
        Layer::Ramps { centres, slopes, height } => {
            let centred = graph.by("Sub", x, centres);
            let scaled = graph.by("Mul", &centred, slopes);
            graph.clip(&scaled, -height, *height)
        }
        Layer::Window(window) => window.write(graph, x),
        Layer::Trend(trend) => trend.write(graph, x),
        Layer::LogMel(log_mel) => log_mel.write(graph, x),
        Layer::Listener(listener) => listener.write(graph, x),
        Layer::Backbone(backbone) => backbone.write(graph, x),
        Layer::Embed(table) => {
            let table = table.write(graph);
            let tokens = graph.integers_of(x);
            let embeddings = graph.op("Gather", &[&table, &tokens]);
            graph.reduce("ReduceSum", &embeddings, 1, false)
        }
        Layer::Convolutions { shape, steps } => write_convolutions(graph, *shape, steps, x),
        Layer::Dense { weights, bias, activation } => {
            let weights = weights.write(graph);
            let bias = graph.numbers(&[bias.len()], bias);
            let sums = graph.op("Gemm", &[x, &weights, &bias]);
            write_activation(graph, *activation, sums)
        }
        Layer::Scale(factors) => graph.by("Mul", x, factors),
        Layer::Shift(terms) => graph.by("Add", x, terms),
        Layer::Square => graph.op("Mul", &[x, x]),
        Layer::Exp => graph.op("Exp", &[x]),
        Layer::Tanh => graph.op("Tanh", &[x]),
        Layer::Softmax => graph.op("Softmax", &[x]),
        Layer::Symbol { bits } => {
            let across = [("axis", Attribute::Integer(1)), ("keepdims", Attribute::Integer(0))];
            let best = graph.op_with("ArgMax", &[x], across);
            let spelt: Vec<f32> = (0..1 << bits).flat_map(|one| Layer::spell(one, *bits)).collect();
            let spelt = graph.numbers(&[1 << bits, *bits], &spelt);
            graph.op("Gather", &[&spelt, &best])
        }
        Layer::Branches(branches) => {
            let outputs: Vec<Wire> = branches.iter().map(|branch| branch.write(graph, x)).collect();
            graph.concat(&outputs)
        }
        Layer::Sum(terms) => {
            let outputs: Vec<Wire> = terms.iter().map(|term| term.write(graph, x)).collect();
            graph.op("Sum", &outputs.iter().collect::<Vec<_>>())
        }
    }
}

fn write_standardise(graph: &mut Builder, standardise: &Standardise, row: &Wire) -> Wire {
    let Standardise { width, run, ref centres, ref gains, reach } = *standardise;
    let groups = centres.len();
    let is_shared = groups < width;
    let mut x = row.clone();
    if is_shared {
        x = graph.reshape(row, &[width / (groups * run), groups, run]);
    }
    let shape: &[usize] = if is_shared { &[groups, 1] } else { &[groups] };
    let [centres, gains] = [centres, gains].map(|numbers| graph.numbers(shape, numbers));
    let centred = graph.op("Sub", &[&x, &centres]);
    let scaled = graph.op("Mul", &[&centred, &gains]);

    let missing = graph.op("IsNaN", &[&scaled]);
    let zero = graph.numbers(&[], &[0.0]);
    let filled = graph.op("Where", &[&missing, &zero, &scaled]);
    let kept = graph.clip(&filled, -reach, reach);
    if is_shared { graph.reshape(&kept, &[width]) } else { kept }
}

fn write_activation(graph: &mut Builder, activation: Activation, x: Wire) -> Wire {
    match activation {
        Activation::Linear => x,
        Activation::Relu => graph.op("Relu", &[&x]),
        Activation::Silu => {
            let gate = graph.op("Sigmoid", &[&x]);
            graph.op("Mul", &[&x, &gate])
        }
    }
}

/// ONNX has channels first.
fn write_convolutions(
    graph: &mut Builder,
    shape: [usize; 3],
    steps: &[Convolution],
    flat: &Wire,
) -> Wire {
    let list = |name, values: &[i64]| (name, Attribute::Integers(values.to_vec()));

    let image = graph.reshape(flat, &shape);
    let mut x = graph.transpose(&image, &[0, 3, 1, 2]);
    let [mut height, mut width, _] = shape;
    for Convolution { weights, bias, pool } in steps {
        let kernel = weights.write_kernel(graph, &[3, 3]);
        let bias = graph.numbers(&[bias.len()], bias);
        let padded = [list("kernel_shape", &[3, 3]), list("pads", &[1; 4])];
        x = graph.op_with("Conv", &[&x, &kernel, &bias], padded);
        x = graph.op("Relu", &[&x]);

        if *pool {
            let pads = list("pads", &[0, 0, height as i64 % 2, width as i64 % 2]);
            let cells = [list("kernel_shape", &[2, 2]), list("strides", &[2, 2]), pads];
            x = graph.op_with("MaxPool", &[&x], cells);
            height = height.div_ceil(2);
            width = width.div_ceil(2);
        }
    }
    let channels_last = graph.transpose(&x, &[0, 2, 3, 1]);
    graph.op("Flatten", &[&channels_last])
}
