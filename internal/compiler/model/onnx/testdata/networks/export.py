"""Trains and exports the networks in this folder, and stores what each library itself predicts.

    python export.py [FOLDER [OPSET]]

It needs torch, keras, onnx, onnxscript and onnxruntime. With an opset it exports PyTorch's networks for that one, and leaves out
those that the opset cannot express. `go test -run Networks -networks FOLDER` checks such a folder.
"""

import json
import os
import sys
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import keras
import numpy as np
import onnx
import torch
from keras import layers
from torch import nn
from torch.nn import functional as F

FOLDER = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
OPSET = int(sys.argv[2]) if len(sys.argv) > 2 else None
RECORDS = 3


def flat(array):
    return [float(f"{x:.8g}") for x in np.asarray(array, dtype=np.float64).ravel()]


def store(name, records, **settings):
    """Writes the answers, and takes the exporter's notes, which hold local paths, out of the model."""
    path = FOLDER / f"{name}.onnx"
    model = onnx.load(path, load_external_data=False)

    def strip(message):
        for field, content in message.ListFields():
            if field.name in ("metadata_props", "doc_string", "value_info"):
                message.ClearField(field.name)
            elif field.message_type:
                for part in [content] if hasattr(content, "ListFields") else content:
                    strip(part)

    strip(model)
    path.write_bytes(model.SerializeToString())
    records = [{side: {k: flat(v) for k, v in values.items()} for side, values in record.items()} for record in records]
    (FOLDER / f"{name}.json").write_text(json.dumps({**settings, "records": records}, separators=(",", ":")) + "\n")


class Net(nn.Module):
    """Some layers, and the function that applies them."""

    def __init__(self, apply, **parts):
        super().__init__()
        self.function = apply
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def floats(*shape):
    return lambda n: torch.randn(n, *shape)


def tokens(*shape):
    return lambda n: torch.randint(0, 20, (n, *shape))


def states(count, size):
    return lambda n: torch.randn(count, n, size) / 2


def listed(result):
    return result if isinstance(result, tuple) else (result,)


def from_torch(name, make, inputs, outputs=("y",), external=False, dynamo_batch=True, **settings):
    torch.manual_seed(1)
    net = make()
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(10):
        optimizer.zero_grad()
        y = listed(net(*(draw(8) for draw in inputs.values())))[0]
        F.mse_loss(y, torch.randn_like(y)).backward()
        optimizer.step()
    net.eval()
    records = []
    for _ in range(RECORDS):
        given = [draw(1) for draw in inputs.values()]
        records.append({"in": dict(zip(inputs, given)), "out": {k: y.detach() for k, y in zip(outputs, listed(net(*given)))}})
    for new in (False, True):
        full = f"{name}_{'dynamo' if new else 'torch'}"
        axes = {k: {list(draw(99).shape).index(99): "batch"} for k, draw in inputs.items()}
        for k in settings.get("shapes", {}):
            axes[k][1] = "length"
        batch = 2 if new and dynamo_batch else 1  # that exporter fixes a dimension whose example is 1
        free = {"external_data": external} if new else {"dynamic_axes": axes}
        if batch == 2:
            free["dynamic_shapes"] = (tuple({axis: torch.export.Dim.AUTO for axis in own} for own in axes.values()),)
        try:
            example = tuple(draw(batch) for draw in inputs.values())
            torch.onnx.export(net, example, FOLDER / f"{full}.onnx", input_names=list(inputs), output_names=list(outputs),
                              dynamo=new, opset_version=OPSET, verbose=False, **free)
        except Exception as error:
            if OPSET is None:
                raise
            print(f"{full} is left out: {str(error)[:100]}")
            continue
        store(full, records, **({} if new and not dynamo_batch else settings))


def from_keras(name, shape, build, draw=None, batch=None):
    """With a fixed batch, Keras takes PyTorch's newer exporter."""
    keras.utils.set_random_seed(1)
    x = keras.Input(shape, dtype="int32" if draw else "float32", name="x")
    net = keras.Model(x, build(x))
    draw = draw or (lambda n: np.random.randn(n, *shape).astype("float32"))
    net.compile("adam", "mse")
    net.fit(draw(32), np.random.randn(32, *net.output_shape[1:]), epochs=2, verbose=0)
    path = FOLDER / f"{name}_keras.onnx"
    net.export(str(path), format="onnx", verbose=False, input_signature=[keras.InputSpec(x.dtype, (batch, *shape), name="x")])
    graph = onnx.load(path).graph
    given = [draw(1) for _ in range(RECORDS)]
    store(path.stem, [{"in": {graph.input[0].name: x}, "out": {graph.output[0].name: net.predict(x, verbose=0)}} for x in given])


def lstm_step(m, x, h, c):
    y, (hn, cn) = m.lstm(x, (h, c))
    return m.head(y[:, -1]), hn, cn


def gru_step(m, x, h):
    y, hn = m.gru(x, h)
    return m.head(y[:, -1]), hn


def encode(m, ids):
    x = m.embed(ids) + m.place(torch.arange(ids.shape[1]))
    padding = (ids == 0) & (torch.arange(ids.shape[1]) > 0)
    y = m.head(m.encoder(x, src_key_padding_mask=padding).mean(1))
    return y, y.argmax(-1)


def decode(m, x):
    q, k, v = (t.unflatten(-1, (2, 4)).transpose(1, 2) for t in m.qkv(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).chunk(3, -1))
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
    return F.log_softmax(m.head(F.gelu(x + y, approximate="tanh"))[:, -1], -1)


def features(m, x):
    y = m.dense(x).clone()
    y[:, 1] = y[:, 0] * 2
    a, b, c = y.unbind(1)
    parts = [y.cumsum(1), y.std(1, keepdim=True), y.flip(1), y.roll(1, 1), y.clamp(-0.5, 0.5), F.normalize(y), y.topk(2, 1)[0],
             torch.stack([a * b, c.abs().log1p()], 1), torch.where(y > 0, y, y.exp()), torch.einsum("bi,bj->bij", y, y).flatten(1)]
    return torch.cat(parts, 1)


def torch_networks():
    from_torch("mlp", lambda: Net(lambda m, x: m.all(x), all=nn.Sequential(
        nn.Linear(6, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Dropout(), nn.Linear(20, 16), nn.LayerNorm(16), nn.GELU(),
        nn.Linear(16, 3), nn.Softmax(-1))), {"x": floats(6)}, external=True)
    from_torch("cnn", lambda: Net(lambda m, x: m.all(x), all=nn.Sequential(
        nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode="reflect"), nn.Hardswish(), nn.Conv2d(8, 12, (1, 2), groups=2), nn.GroupNorm(3, 12),
        nn.SiLU(), nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 3))), {"x": floats(2, 9, 8)})
    from_torch("autoencoder", lambda: Net(lambda m, x: m.all(x), all=nn.Sequential(
        nn.Conv1d(2, 6, 3, stride=2, padding=2, dilation=2), nn.InstanceNorm1d(6, affine=True), nn.LeakyReLU(),
        nn.Conv1d(6, 4, 3, stride=2, padding=1, padding_mode="replicate"), nn.PReLU(4), nn.Upsample(scale_factor=2), nn.ELU(),
        nn.ConvTranspose1d(4, 2, 3, stride=2, padding=1, output_padding=1), nn.Softplus())), {"x": floats(2, 16)})
    from_torch("lstm", lambda: Net(lstm_step, lstm=nn.LSTM(3, 6, 2, batch_first=True), head=nn.Linear(6, 2)),
               {"x": floats(4, 3), "h": states(2, 6), "c": states(2, 6)}, ("y", "hn", "cn"))
    from_torch("gru", lambda: Net(gru_step, gru=nn.GRU(3, 8, 2, batch_first=True), head=nn.Linear(8, 1)), {"x": floats(2, 3), "h": states(2, 8)}, ("y", "hn"))
    from_torch("tagger", lambda: Net(lambda m, ids: m.head(m.rnn(m.lstm(m.embed(ids))[0])[0]), embed=nn.Embedding(20, 4),
                                     lstm=nn.LSTM(4, 5, batch_first=True, bidirectional=True), rnn=nn.RNN(10, 4, 2, batch_first=True), head=nn.Linear(4, 2)),
               {"ids": tokens(5)}, dynamo_batch=False, shapes={"ids": [5]})
    from_torch("encoder", lambda: Net(encode, embed=nn.Embedding(20, 8), place=nn.Embedding(6, 8), head=nn.Linear(8, 3),
                                      encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 2, enable_nested_tensor=False)),
               {"ids": tokens(6)}, ("y", "label"))
    from_torch("decoder", lambda: Net(decode, qkv=nn.Linear(8, 24), head=nn.Linear(8, 5)), {"x": floats(5, 8)})
    from_torch("features", lambda: Net(features, dense=nn.Linear(4, 3)), {"x": floats(4)})


def through(*parts):
    def build(x):
        for part in parts:
            x = part(x)
        return x

    return build


def keras_networks():
    keras.utils.set_random_seed(1)
    from_keras("mlp", (6,), through(layers.Normalization(mean=0.5, variance=2.0), layers.Dense(16, "relu"), layers.BatchNormalization(),
                                    layers.Dropout(0.2), layers.Dense(8, "gelu"), layers.LayerNormalization(), layers.Dense(3, "softmax")), batch=1)
    from_keras("cnn", (8, 8, 2), through(layers.Conv2D(8, 3, 2, "same", activation="relu"), layers.SeparableConv2D(6, 3, padding="same"),
                                         layers.MaxPooling2D(), layers.AveragePooling2D(2, padding="same"), layers.GlobalAveragePooling2D(), layers.Dense(2)))
    from_keras("recurrent", (3, 2), through(layers.Conv1D(4, 2, padding="causal"), layers.Bidirectional(layers.LSTM(4, return_sequences=True)),
                                            layers.GRU(5), layers.Dense(1, "sigmoid")))
    embed, attend = layers.Embedding(20, 8), layers.MultiHeadAttention(2, 4)
    from_keras("attention", (5,), through(embed, lambda x: x + attend(x, x), layers.GlobalMaxPooling1D(), layers.Dense(2)),
               lambda n: np.random.randint(0, 20, (n, 5)).astype("int32"))


torch_networks()
if OPSET is None:
    keras_networks()
