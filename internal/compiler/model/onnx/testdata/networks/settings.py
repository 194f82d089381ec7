"""Makes graphs of single nodes with random settings, and stores what ONNX Runtime gives for them.

    python settings.py [FOLDER [GRAPHS]]

The onnx package's own cases have few combinations of settings, and hardly any in the form of an early opset.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
GRAPHS = int(sys.argv[2]) if len(sys.argv) > 2 else 1
onnxruntime.set_default_logger_severity(4)
between, pick = random.randint, lambda *choices: random.choice(choices)


def some(n, least, most):
    return [between(least, most) for _ in range(n)]


def floats(*shape):
    return (np.random.randint(-16, 17, shape) / 16).astype(np.float32)


class Graph:
    def __init__(self, opset, prefix=""):
        self.opset, self.prefix, self.nodes, self.weights, self.given, self.outputs = opset, prefix, [], [], {}, []

    def input(self, array):
        name = f"{self.prefix}_x{len(self.given)}"
        self.given[name] = np.asarray(array)
        return name

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"{self.prefix}_w{len(self.weights)}"))
        return self.weights[-1].name

    def either(self, array):
        return pick(self.constant, self.constant, self.input)(array)

    def node(self, operator, *inputs, outputs=1, **settings):
        self.outputs = [f"{self.prefix}_{operator}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, self.outputs, **{k: v for k, v in settings.items() if v is not None}))
        return self.outputs[0]

    def since(self, opset, setting):
        return setting if self.opset >= opset else None

    def moved(self, opset, operator, x, lists, **settings):
        """Adds a node whose lists were attributes before an opset, and are inputs since."""
        if self.opset < opset:
            return self.node(operator, x, **lists, **settings)
        return self.node(operator, x, *(self.constant(np.array(v, np.int64)) for v in lists.values()), **settings)

    def model(self):
        inputs = [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in self.given.items()]
        graph = helper.make_graph(self.nodes, "settings", inputs, [helper.make_empty_tensor_value_info(k) for k in self.outputs], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10).SerializeToString()

    def run(self):
        return dict(zip(self.outputs, onnxruntime.InferenceSession(self.model()).run(None, self.given)))


def kernel(rank, dilated=True):
    shape = some(rank, 1, 3)
    settings = {"kernel_shape": shape, "strides": some(rank, 1, 3)}
    if between(0, 2):
        return {**settings, "pads": [between(0, k - 1) for k in shape * 2], "dilations": some(rank, 1, 2) if dilated else None}
    return {**settings, "auto_pad": pick("VALID", "SAME_UPPER", "SAME_LOWER"), "strides": [between(1, k) for k in shape]}


def conv(g):
    rank, groups, depth, width = between(1, 2), between(1, 2), between(1, 2), pick(1, 2, 4)
    settings, transposed = kernel(rank), between(0, 2) == 0
    shape = (groups * depth, width) if transposed else (groups * width, depth)
    if transposed and "pads" in settings:
        settings["output_padding"] = [between(0, s - 1) for s in settings["strides"]]
    g.node("ConvTranspose" if transposed else "Conv", g.input(floats(between(1, 2), groups * depth, *some(rank, 1, 3 if transposed else 5))),
           g.either(floats(*shape, *settings["kernel_shape"])), *pick([], [g.either(floats(groups * width))]), group=groups, **settings)


def pool(g):
    rank, average = between(1, 2), between(0, 1)
    settings = kernel(rank, g.opset >= (19 if average else 10))
    padded = between(0, 1) if rank == 1 else 0  # in two dimensions, ONNX Runtime 1.24 miscounts uneven padding
    g.node("AveragePool" if average else "MaxPool", g.input(floats(1, 2, *some(rank, 5, 7))), count_include_pad=padded if average else None,
           ceil_mode=g.since(22, between(0, 1)) if "pads" in settings else None, **settings)


def recurrent(g):
    operator, gates, functions, states = pick(("RNN", 1, 1, 1), ("GRU", 3, 2, 1), ("LSTM", 4, 3, 2))
    direction, steps, batch, hidden = pick("forward", "reverse", "bidirectional"), between(1, 3), between(1, 2), 2
    d = 2 if direction == "bidirectional" else 1
    optional = [floats(d, 2 * gates * hidden), np.array(some(batch, 1, steps), np.int32), *(floats(d, batch, hidden) for _ in range(states))]
    settings = {"GRU": {"linear_before_reset": between(0, 1)}, "LSTM": {"input_forget": between(0, 1)}}.get(operator, {})
    if operator == "LSTM":
        optional.append(floats(d, 3 * hidden))
    if between(0, 1):
        names = [pick("Relu", "Tanh", "Sigmoid", "Softsign") for _ in range(d * functions)]
        if between(0, 1):
            names = [pick("HardSigmoid", "ScaledTanh", "Affine") for _ in names]
            settings.update(activation_alpha=[pick(0.25, 0.5) for _ in names], activation_beta=[pick(0.25, 0.5) for _ in names])
        settings["activations"] = names
    g.node(operator, g.input(floats(steps, batch, 3)), g.either(floats(d, gates * hidden, 3)), g.either(floats(d, gates * hidden, hidden)),
           *(g.either(a) if between(0, 2) else "" for a in optional), outputs=1 + states, direction=direction, hidden_size=hidden,
           clip=pick(None, None, 0.5), **settings)


def rearrange(g):
    x = g.input(floats(3, 4))
    x = g.moved(11, "Pad", x, {"pads": some(4, -1, 1)}, mode=pick("constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)))
    ranges = {"starts": [between(-3, 1)], "ends": [pick(-1, 2, 2**63 - 1)], "axes": [between(0, 1)]}
    x = g.moved(10, "Slice", x, ranges if g.opset < 10 else {**ranges, "steps": [pick(1, 2)]})
    x = g.moved(13, "Unsqueeze", x, {"axes": [3, 0]})
    x = g.moved(13, "Squeeze", x, {"axes": [0]})
    x = g.node(pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=pick(None, 0, 1, 2))
    if not g.run()[x].size:
        raise ValueError("the mean of nothing is undefined")
    g.moved(18, pick("ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"), x, {"axes": [between(0, 2)]}, keepdims=between(0, 1))


def select(g):
    x = g.input(floats(2, 5))
    x = g.node("Clip", x, min=-0.5) if g.opset < 11 else g.node("Clip", x, "", g.either(np.float32(0.5)))
    x = g.moved(13, "Split", x, {"split": [4, 1]}, axis=1, outputs=2)
    if g.opset < 10:
        g.node("TopK", x, k=2, outputs=2)
    else:
        g.node("TopK", x, g.constant([between(1, 4)]), largest=g.since(11, between(0, 1)), outputs=2)


def resize(g):
    x, mode = g.input(floats(1, 1, 2, 4)), pick("nearest", "linear")
    scales = g.constant(np.array([1, 1, pick(1, 1.5, 2), pick(2, 3, *[0.5, 0.75] * (g.opset > 9))], np.float32))
    if g.opset < 11:
        g.node("Upsample" if g.opset == 9 else "Resize", x, scales, mode=mode)
    else:
        empty = g.constant(floats(0))
        g.node("Resize", x, empty, *pick([scales], [empty if g.opset < 13 else "", g.constant([1, 1, *some(2, 1, 6)])]), mode=mode,
               coordinate_transformation_mode=pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
               nearest_mode=pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))


def multiply(g):
    if g.opset >= 12 and between(0, 1):
        equation = pick("abc,cde->abde", "abcd,cde->abe", "aecd,abcd->acbe", "ab,bc,cd->da", "ab,cb", "aab->ba", "ab,ab->a")
        g.node("Einsum", *(g.either(floats(*(2 + ord(c) % 2 for c in term))) for term in equation.split("->")[0].split(",")), equation=equation)
    else:
        y = g.node("MatMul", g.either(floats(*pick([3], [2, 3], [2, 2, 3]))), g.either(floats(*pick([3, 2], [1, 3, 2], [2, 3, 2]))))
        g.node("Add", *random.sample([y, g.either(floats(*pick([], [2], [1, 2], [2, 1], [1, 1, 1, 2])))], 2))


def integers(g):
    narrow = pick(TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16, TensorProto.INT32, TensorProto.BOOL)
    x = g.node("Cast", g.node("Cast", g.input(np.array(some(4, -2**33, 2**33))), to=narrow), to=TensorProto.INT32)
    g.node(pick("Add", "Sub", "Mul", "Div", *["Mod"] * (g.opset > 9)), x, g.either(np.array([pick(-7, 3, 2**31 - 1) for _ in range(4)], np.int32)))


def loop(g):
    """A recurrent layer as TensorFlow's converter writes one: a counter decides the condition, and weights come from outside."""
    x, weights, steps = g.input(floats(3, 2)), g.constant(floats(2, 2)), between(1, 3)
    body = Graph(g.opset, g.prefix + "_body")
    i, going, h = (f"{body.prefix}_{name}" for name in ("i", "going", "h"))
    hn = body.node("Tanh", body.node("Add", body.node("MatMul", h, weights), body.node("Gather", x, i)))
    results = [body.node("Less", body.node("Add", i, body.constant(1)), g.constant(steps)), hn, body.node("Neg", hn)]
    declared = [helper.make_tensor_value_info(*d) for d in ((i, TensorProto.INT64, []), (going, TensorProto.BOOL, []), (h, TensorProto.FLOAT, [1, 2]))]
    graph = helper.make_graph(body.nodes, "body", declared, [helper.make_empty_tensor_value_info(k) for k in results], body.weights)
    g.node("Loop", g.constant(pick(2, 2**63 - 1)), g.constant(True), g.either(floats(1, 2)), body=graph, outputs=2)


def flat(values):
    return {k: [float(f"{x:.7g}") if v.dtype.kind == "f" else int(x) for x in v.ravel()] for k, v in values.items()}


random.seed(1)
np.random.seed(1)
for number in range(GRAPHS):
    for opset in (9, 10, 11, 13, 22):
        whole = Graph(opset)
        for i, make in enumerate([conv, conv, pool, recurrent, rearrange, select, resize, multiply, integers] * 3 + [loop]):
            while True:
                g = Graph(opset, f"n{i}")
                try:
                    make(g)
                    if all(y.size and np.isfinite(y).all() for y in g.run().values()):
                        break
                except Exception:  # the settings do not suit each other
                    pass
            whole.nodes, whole.weights, whole.outputs = whole.nodes + g.nodes, whole.weights + g.weights, whole.outputs + g.outputs
            whole.given.update(g.given)
        name = f"settings_opset{opset}" + (f"_{number}" if number else "")
        (FOLDER / f"{name}.onnx").write_bytes(whole.model())
        (FOLDER / f"{name}.json").write_text(json.dumps({"records": [{"in": flat(whole.given), "out": flat(whole.run())}]}, separators=(",", ":")) + "\n")
