"""Writes the models in files/. Run it in this folder, with onnx, xgboost and lightgbm."""
import pathlib

import lightgbm
import numpy as np
import onnx
import xgboost


def save(name, text, **options):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]> g ' + text)
    for tensor in model.graph.initializer:  # only raw data can move to a file of its own
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, "files/" + name, **options)


# hn = h + gain * x, and total is the sum of hn. The second is the first after more training, with its weights beside it.
SUM = """(float[N, 2] x, float[N, 2] h) => (float[N, 1] total, float[N, 2] hn)
<float[2] gain = {%s}, float[2, 1] ones = {1, 1}> {
    scaled = Mul(x, gain)
    hn = Add(h, scaled)
    total = MatMul(hn, ones)
}"""
save("sum.onnx", SUM % "1, 1")
pathlib.Path("files/doubled.weights").unlink(missing_ok=True)
save("doubled.onnx", SUM % "2, 2", save_as_external_data=True, location="doubled.weights", size_threshold=0)

# A product, with the names that PyTorch gives by default, and a free length.
save("scale.onnx", """(float[N, L] "input.1", int64 "onnx::Mul_0") => (float[N, L] "7") {
    factor = Cast<to = 1>("onnx::Mul_0")
    "7" = Mul("input.1", factor)
}""")

# The label is that of the higher of two numbers.
save("labels.onnx", """(float[N, 2] x) => (string[N] label, float[N, 2] scores) {
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["left", "droite é"], coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0]>(x)
}""")

save("random.onnx", """(float[N, 2] x) => (float[N, 2] noise, int64[2, M] places) {
    noise = RandomNormalLike(x)
    places = NonZero(x)
}""")

# 10 if the amount is 8 rather than 2, plus 1 if the age is 60 rather than 20, plus 100 if the amount is missing.
X = np.array([[amount, age] for amount in (2, 8, np.nan) for age in (20, 60)] * 8)
y = 10.0 * (X[:, 0] == 8) + (X[:, 1] == 60) + 100 * np.isnan(X[:, 0])
xgboost.train({"eta": 1, "lambda": 0, "base_score": 0, "max_depth": 3}, xgboost.DMatrix(X, y, feature_names=["amount", "age"]), 1).save_model("files/risk.json")
lightgbm.train({"learning_rate": 1, "min_data_in_leaf": 1, "boost_from_average": False, "verbose": -1}, lightgbm.Dataset(X, y), 1).save_model("files/risk.txt")
