"""Makes the models of this folder, and stores each one's answers as NAME.json.

    python export.py                  # with scikit-learn, skl2onnx and onnx
    python export.py --large --to DIR # for go test -run TestMLModels -ml DIR

The answers of a trained model are scikit-learn's own. Those of a single operator come from ONNX's reference or from ONNX Runtime.
A label that is text is given as its place among the classes.
"""

import argparse
import json
import pathlib

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from skl2onnx import to_onnx
from sklearn import compose, decomposition, ensemble, impute, linear_model, naive_bayes, neural_network, preprocessing, svm, tree
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

parser = argparse.ArgumentParser()
parser.add_argument("--large", action="store_true")
parser.add_argument("--to", type=pathlib.Path, default=pathlib.Path(__file__).parent)
args = parser.parse_args()

rng = np.random.RandomState(1)
N, TREES, DEPTH, SAMPLES = (3000, 100, 8, 300) if args.large else (60, 3, 3, 10)
X = np.c_[rng.randn(N + SAMPLES, 3).round(2), rng.choice([1, 4, 7], N + SAMPLES)].astype(np.float32)
Y = (X[:, 0] - X[:, 1] * X[:, 2] + (X[:, 3] == 4) + 0.3 * rng.randn(len(X))).astype(np.float64)
TWO, THREE = np.where(Y > 0.3, 5, -2), np.digitize(Y, [-0.3, 0.8])
WORDS = np.array(["low", "mid", "top"])[THREE]
GAPS = np.where(rng.rand(*X.shape) < 0.15, np.nan, X).astype(np.float32)


def store(name, model, records):
    def flat(tensors, form):
        return {k: [None if np.isnan(v) else float(form % v) for v in np.ravel(t).astype(float)] for k, t in tensors.items()}

    (args.to / (name + ".onnx")).write_bytes(model.SerializeToString())
    records = [{"in": flat(inputs, "%s"), "out": flat(outputs, "%.7g")} for inputs, outputs in records]
    (args.to / (name + ".json")).write_text(json.dumps({"records": records}, separators=(",", ":")) + "\n")


def trained(name, estimator, labels, x=X, scores="predict_proba", ml=3, **options):
    estimator.fit(x[:N], labels[:N])
    if is_classifier(estimator):
        options.setdefault("zipmap", False)
    model, rows = to_onnx(estimator, x[:1], options=options or None, target_opset={"": 18, "ai.onnx.ml": ml}), x[N:]
    outputs = [estimator.predict(rows)]
    if is_classifier(estimator):
        outputs.append(getattr(estimator, scores)(rows) if isinstance(scores, str) else scores(estimator, rows))
        if labels.dtype.kind == "U":
            outputs[0] = np.searchsorted(estimator.classes_, outputs[0])
    store(name, model, [({"X": row}, {o.name: v[i] for o, v in zip(model.graph.output, outputs)}) for i, row in enumerate(rows)])


def margins(sign):
    return lambda estimator, rows: sign * np.outer(estimator.decision_function(rows), [-1, 1])


def trained_models():
    forest = {"n_estimators": TREES, "max_depth": DEPTH, "random_state": 0}
    trained("forest-two", ensemble.RandomForestClassifier(**forest), TWO, zipmap=True)
    trained("forest-words", ensemble.RandomForestClassifier(**forest), WORDS, zipmap=True, ml=1)
    trained("forest-targets", ensemble.ExtraTreesRegressor(**forest), np.c_[Y, X[:, 0]])
    trained("tree-double", tree.DecisionTreeRegressor(max_depth=DEPTH, random_state=0), Y, X.astype(np.float64))
    trained("boosting-two", ensemble.GradientBoostingClassifier(**forest), TWO)
    trained("boosting-margins", ensemble.GradientBoostingClassifier(**forest), TWO, scores=margins(1), raw_scores=True)
    trained("boosting-three", ensemble.GradientBoostingClassifier(**forest), THREE)
    trained("boosting", ensemble.GradientBoostingRegressor(**forest), Y)
    trained("logistic-two", linear_model.LogisticRegression(), TWO, zipmap=True)
    trained("logistic-words", make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), WORDS)
    trained("linear", make_pipeline(impute.SimpleImputer(), preprocessing.RobustScaler(), linear_model.LinearRegression()), np.c_[Y, -Y], GAPS)
    mlp = {"hidden_layer_sizes": [2**DEPTH], "random_state": 0}
    trained("mlp-three", make_pipeline(preprocessing.MinMaxScaler(), neural_network.MLPClassifier(**mlp)), THREE, zipmap=True)
    trained("mlp-two", neural_network.MLPClassifier(**mlp), TWO)
    trained("mlp", make_pipeline(decomposition.PCA(3), neural_network.MLPRegressor(**mlp)), Y)
    trained("bayes", naive_bayes.GaussianNB(), THREE)
    columns = compose.make_column_transformer(
        *[(preprocessing.Normalizer(norm), [0, 1, 2]) for norm in ("l1", "l2", "max")],
        (preprocessing.Binarizer(threshold=0.5), [1]),
        (preprocessing.OneHotEncoder(sparse_output=False), [3]),
    )
    trained("columns", make_pipeline(columns, linear_model.Ridge()), Y)
    for kernel in ("linear", "poly", "rbf", "sigmoid"):
        trained("svr-" + kernel, svm.SVR(kernel=kernel, coef0=0.5, C=0.1), Y)
    trained("svc-two", svm.SVC(), TWO, scores=margins(-1))
    trained("svc-two-probabilities", svm.SVC(probability=True, random_state=0), TWO)
    trained("svc-probabilities", svm.SVC(probability=True, random_state=0), np.digitize(Y, [-1, 0, 1]))
    trained("svc-pairs", svm.SVC(decision_function_shape="ovo"), WORDS, scores="decision_function")


def operators(name, version, rows, nodes, runtime=False):
    """Each node reads X, and its outputs are named after its place."""
    kind = helper.np_dtype_to_tensor_dtype(rows.dtype)
    made, outputs = [], []
    for i, (operator, settings) in enumerate(nodes):
        types = [TensorProto.INT64, TensorProto.FLOAT] if operator.endswith("Classifier") else [settings.pop("gives", TensorProto.FLOAT)]
        names = ["%s%d" % (letter, i) for letter in "yz"[: len(types)]]
        made.append(helper.make_node(operator, ["X"] * settings.pop("inputs", 1), names, domain="ai.onnx.ml", **settings))
        outputs += [helper.make_tensor_value_info(n, t, None) for n, t in zip(names, types)]
    graph = helper.make_graph(made, name, [helper.make_tensor_value_info("X", kind, [None, rows.shape[1]])], outputs)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)])
    session = onnxruntime.InferenceSession(model.SerializeToString()) if runtime else ReferenceEvaluator(model)
    store(name, model, [({"X": row}, dict(zip([o.name for o in outputs], session.run(None, {"X": row[None]})))) for row in rows])


def stumps(modes, missing, threshold):
    """A tree for each mode, which gives its own target 1 or 2."""
    n = len(modes)
    return {
        "n_targets": n, "nodes_treeids": np.repeat(range(n), 3), "nodes_nodeids": [0, 1, 2] * n, "nodes_featureids": [0] * 3 * n,
        "nodes_modes": [m for mode in modes for m in ("BRANCH_" + mode, "LEAF", "LEAF")], "nodes_missing_value_tracks_true": [missing, 0, 0] * n,
        "nodes_truenodeids": [1, 0, 0] * n, "nodes_falsenodeids": [2, 0, 0] * n, **threshold(np.array([0.1, 0, 0] * n)),
        "target_treeids": np.repeat(range(n), 2), "target_nodeids": [1, 2] * n, "target_ids": np.repeat(range(n), 2), "target_weights": [1.0, 2.0] * n,
    }


def single_operators():
    tensor, modes = numpy_helper.from_array, ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
    for dtype, threshold in [(np.float32, lambda t: {"nodes_values": t.tolist()}), (np.float64, lambda t: {"nodes_values_as_tensor": tensor(t)})]:
        at = dtype(0.1)
        rows = np.array([[at], [np.nextafter(at, dtype(0))], [np.nextafter(at, dtype(1))], [np.nan]], dtype)
        nodes = [("TreeEnsembleRegressor", stumps(modes, missing, threshold)) for missing in (0, 1)]
        runtime = dtype == np.float64  # the reference cannot read these, and ONNX Runtime lets NaN pass BRANCH_NEQ
        operators("modes-" + dtype.__name__, 3, rows[:3] if runtime else rows, nodes, runtime)

    # The first tree has a chain of tests for equality that share a subtree. No leaf names the last target.
    forest = {
        "n_targets": 4, "nodes_treeids": [7] * 6 + [3] * 3, "nodes_nodeids": [0, 1, 2, 3, 4, 5, 0, 2, 1], "nodes_featureids": [3, 3, 0, 0, 0, 0, 1, 0, 0],
        "nodes_modes": ["BRANCH_EQ", "BRANCH_EQ", "BRANCH_LT", "LEAF", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"],
        "nodes_values": [7.0, 1.0] + [0.0] * 7, "nodes_truenodeids": [2, 2, 3, 0, 0, 0, 1, 0, 0], "nodes_falsenodeids": [1, 5, 4, 0, 0, 0, 2, 0, 0],
        "target_treeids": [7, 7, 7, 7, 3, 3, 3], "target_nodeids": [3, 3, 4, 5, 1, 2, 2], "target_ids": [0, 2, 1, 0, 0, 1, 2],
        "target_weights": [0.1, 0.2, 0.3, 0.15, 0.25, 0.05, 0.33],
    }
    nodes = [dict(forest, aggregate_function=f) for f in ("SUM", "AVERAGE", "MIN", "MAX")]
    nodes += [dict(forest, post_transform=t) for t in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")]
    nodes += [dict(stumps(["LT"], 0, lambda t: {"nodes_values": t.tolist()}), target_weights=[0.2, 0.99], post_transform="PROBIT")]
    operators("aggregates", 3, X[:12], [("TreeEnsembleRegressor", n) for n in nodes], runtime=True)
    operators("base-values", 3, X[:6], [("TreeEnsembleRegressor", dict(forest, aggregate_function="AVERAGE", base_values=[1.0, 2.0, 3.0, 4.0]))])

    newest = {
        "n_targets": 2, "tree_roots": [0, 2, 3], "nodes_featureids": [3, 0, 3, 0], "nodes_modes": tensor(np.array([6, 2, 6, 0], np.uint8)),
        "nodes_splits": tensor(np.zeros(4, np.float32)), "membership_values": tensor(np.array([7, 1, np.nan, 4, np.nan], np.float32)),
        "nodes_truenodeids": [1, 0, 3, 3], "nodes_trueleafs": [0, 1, 1, 1], "nodes_falsenodeids": [2, 1, 0, 3], "nodes_falseleafs": [1, 1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 1, 0, 0], "leaf_targetids": [0, 1, 0, 1], "leaf_weights": tensor(np.array([1, 2, 4, 8], np.float32)),
    }
    # ONNX Runtime has the transforms 1 and 2 the other way round from the specification.
    nodes = [dict(newest, aggregate_function=f, post_transform=t) for f, t in [(0, 0), (1, 0), (2, 3), (3, 0)]]
    operators("ensemble", 5, GAPS[:20], [("TreeEnsemble", n) for n in nodes], runtime=True)

    rows = np.array([[1, 4, np.nan], [0, 0, 0], [7.5, -1, 4]], np.float32)
    operators("encoders", 4, rows, [
        ("LabelEncoder", {"keys_floats": [4.0, np.nan, 1.0], "values_int64s": [10, 20, 30], "gives": TensorProto.INT64}),
        ("LabelEncoder", {"keys_floats": [0.0, 7.5], "values_floats": [0.5, 1.5], "default_float": 9.0}),
        ("Imputer", {"imputed_value_floats": [3.0], "replaced_value_float": 4.0}),
        ("FeatureVectorizer", {"inputdimensions": [2, 5], "inputs": 2}),
    ], runtime=True)
    operators("integers", 2, np.array([[1, 4, -1], [0, 0, 0], [7, -1, 4]]), [
        ("Imputer", {"imputed_value_int64s": [3, 5, 6], "replaced_value_int64": -1, "gives": TensorProto.INT64}),
        ("OneHotEncoder", {"cats_int64s": [4, 0, 7]}),
        ("Scaler", {"offset": [1.0], "scale": [0.5]}),
        ("Normalizer", {"norm": "L1"}),
    ], runtime=True)
    line = {"coefficients": [0.5, -1.0, 0.25, 0.1]}
    operators("lines", 1, X[:6], [
        ("LinearClassifier", dict(line, intercepts=[-0.5], classlabels_ints=[3, 8], post_transform="LOGISTIC")),
        ("SVMRegressor", dict(line, rho=[-0.5], n_supports=0, one_class=1, kernel_params=[0.0] * 3)),
    ])


trained_models()
single_operators()
