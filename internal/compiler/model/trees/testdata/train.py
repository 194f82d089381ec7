"""Trains the models of this folder, and stores what their libraries predict as NAME.answers.json.

    python train.py                  # with XGBoost 3.4, LightGBM 4.7 and pandas
    python train.py --old            # a few, named after the older XGBoost that is installed
    python train.py --large --to DIR # for go test -run TestLibraries -models DIR

The answers' "records" are plain JSON. Those under "infinite" have infinities, written as 1e999.
"""

import argparse
import json
import pathlib
import re

import numpy as np
import pandas as pd
import xgboost as xgb

parser = argparse.ArgumentParser()
parser.add_argument("--old", action="store_true")
parser.add_argument("--large", action="store_true")
parser.add_argument("--to", type=pathlib.Path, default=pathlib.Path(__file__).parent)
args = parser.parse_args()

rng = np.random.RandomState(1)
N, ROUNDS, DEPTH, SAMPLES = (5000, 100, 6, 300) if args.large else (400, 2, 2, 5)
ZERO = float(np.float32(1e-35))  # LightGBM reads anything up to this as zero
ODD = [np.nan, 0, -0.5, -1, -2, 2.7, 64, 3e9, 2.0**32 + 2, ZERO, -ZERO, -2 * ZERO, np.inf, -np.inf]

# Feature 0 is never missing, 1 often is, and 2 is a category that may be missing.
X = np.c_[rng.randn(N, 2).round(3 if args.large else 1), rng.choice([0, 1, 2, 3, 5, 33, 40], N)]
X[rng.rand(N) < 0.2, 1] = np.nan
X[rng.rand(N) < 0.1, 2] = np.nan
X[rng.rand(N) < 0.2, 0] = 0
Y = X[:, 0] + 2 * (X[:, 0] == 0) + np.where(np.isnan(X[:, 1]), -1, X[:, 1]) + 2 * np.isin(X[:, 2], [0, 2, 33]) + 0.3 * rng.randn(N)
BINARY, CLASSES, POSITIVE, TARGETS = Y > 1.5, np.digitize(Y, [0, 2]), np.exp(Y / 3), np.c_[Y, X[:, 0], -Y]
BY_CATEGORY = Y + 3 * np.isin(X[:, 2], [1, 2, 40]) - 4 * np.isnan(X[:, 2])


def frame(shops, ordered=False):
    """Returns a data frame, and labels that depend on each of its columns."""
    columns = {
        "amount": X[:, 0],
        "shop": pd.Categorical(rng.choice(shops, N), shops),
        "kind": pd.Categorical(rng.choice(["card", "cash", "wire"], N)),
        "size": pd.Categorical(rng.choice([50, 10, 30, 20], N), [50, 10, 30, 20], ordered=ordered),
    }
    df = pd.DataFrame(columns)
    return df, X[:, 0] + 3.0 * df["shop"].isin(shops[1::2]) + 2.0 * (df["kind"] == "cash") + 2.0 * df["size"].isin([50, 10])


def probes(splits, dtype):
    """Returns rows with a feature at, just below and just above each threshold, and rows with odd values."""
    values = [(f, v) for f in range(X.shape[1]) for v in ODD]
    for f, t in splits:
        t = dtype(t)
        values += [(f, v) for v in (t, np.nextafter(t, dtype(-np.inf)), np.nextafter(t, dtype(np.inf)))]
    rows = X[rng.randint(N, size=len(values))]
    for row, (f, v) in zip(rows, values):
        row[f] = v
    return rows


def store(path, rows, predictions, names=None):
    def plain(values):
        return [None if np.isnan(v) else int(v) if abs(v) < 1e15 and v == int(v) else float(v) for v in values]

    answers = {"records": [], "infinite": []}
    for row, prediction in zip(rows, predictions):
        fields = {n: [v] for n, v in zip(names, plain(row))} if names else {"features": plain(row)}
        record = {"in": fields, "out": {"prediction": [float("%.7g" % v) for v in np.ravel(prediction)]}}
        answers["infinite" if np.isinf(row).any() else "records"].append(record)
    text = json.dumps(answers, separators=(",", ":")).replace("Infinity", "1e999")
    path.with_suffix(".answers.json").write_text(text + "\n")


def store_frame(path, df, predict):
    """A record gives a category that is text as its code, and any other as itself."""
    df = df.head(6 * SAMPLES).copy()
    df.loc[0, "shop"] = df.loc[1, "kind"] = df.loc[2, "size"] = np.nan
    rows = df.assign(kind=df["kind"].cat.codes.replace(-1, np.nan)).astype(float).values
    store(path, rows, predict(df), list(df.columns))


XGBOOST = tuple(int(n) for n in xgb.__version__.split(".")[:2])


def xgboost(name, labels, probe=False, categorical=False, rounds=ROUNDS, suffix=".json", **params):
    prefix = "xgboost%d_%d-" % XGBOOST if args.old else "xgboost-"
    path = args.to / (prefix + name + suffix)
    params = dict({"max_depth": DEPTH + probe, "nthread": 1, "verbosity": 0}, **params)
    if isinstance(labels, tuple):
        booster = xgb.train(params, xgb.DMatrix(*labels, enable_categorical=True), 2 * rounds)
        booster.save_model(str(path))
        return store_frame(path, labels[0], lambda df: booster.predict(xgb.DMatrix(df, enable_categorical=True)))
    types = {"feature_types": ["q", "q", "c"], "enable_categorical": True} if categorical else {}
    data = xgb.DMatrix(X, labels, **types)
    if params.get("objective", "").startswith("rank"):
        data.set_group([20] * (N // 20))
    if params.get("objective") == "survival:aft":
        data.set_float_info("label_lower_bound", labels)
        data.set_float_info("label_upper_bound", labels + 1)
    booster = xgb.train(params, data, rounds)
    booster.save_model(str(path))
    rows = X[:SAMPLES]
    if probe:
        splits = re.findall(r"\[f(\d+)<([^\]]+)\]", "".join(booster.get_dump()))
        rows = np.r_[rows, probes(sorted({(int(f), float(t)) for f, t in splits}), np.float32)]
    if probe and XGBOOST >= (1, 7):  # a DMatrix refuses infinities
        return store(path, rows, booster.inplace_predict(rows.astype(np.float32)))
    rows = rows[~np.isinf(rows).any(axis=1)]
    store(path, rows, booster.predict(xgb.DMatrix(rows, **types)))


def lightgbm(name, labels, probe=False, categorical="auto", rounds=ROUNDS, **params):
    import lightgbm as lgb

    path = args.to / ("lightgbm-" + name + ".txt")
    defaults = {"num_leaves": 2**DEPTH + 3 * probe, "learning_rate": 0.5, "min_data_per_group": 5, "num_threads": 1, "verbose": -1}
    data, labels = labels if isinstance(labels, tuple) else (X, labels)
    group = [20] * (N // 20) if "rank" in str(params.get("objective")) else None
    booster = lgb.train(dict(defaults, **params), lgb.Dataset(data, labels, group=group, categorical_feature=categorical), rounds)
    booster.save_model(path)
    if data is not X:
        return store_frame(path, data, booster.predict)
    rows = X[:SAMPLES]
    if probe:
        nodes = booster.trees_to_dataframe().query("decision_type == '<='")
        splits = {(int(f[len("Column_"):]), t) for f, t in zip(nodes.split_feature, nodes.threshold)}
        rows = np.r_[rows, probes(sorted(splits), np.float64)]
    if params.get("linear_tree"):  # an infinite feature gives an infinite prediction
        rows = rows[~(np.abs(rows) > 100).any(axis=1)]
    store(path, rows, booster.predict(rows))


def xgboost_formats():
    """What has changed between XGBoost's versions."""
    xgboost("dart", BINARY, objective="binary:logistic", booster="dart", rate_drop=0.9, base_score=0.3)
    xgboost("logitraw", BINARY, objective="binary:logitraw", base_score=0.3, rounds=1)
    xgboost("softprob", CLASSES, objective="multi:softprob", num_class=3, rounds=1 + 99 * args.large)
    if XGBOOST >= (1, 7):
        xgboost("categorical", BY_CATEGORY, True, True, suffix=".ubj" if not args.old else ".json", tree_method="hist")
    if XGBOOST >= (2, 0):
        xgboost("vector-leaves", TARGETS, suffix=".ubj", multi_strategy="multi_output_tree")
        xgboost("quantiles", Y, objective="reg:quantileerror", quantile_alpha=[0.49, 0.5, 0.51], max_depth=1, eta=3)


def xgboost_models():
    xgboost("regression", Y, True)
    xgboost("binary", BINARY, True, objective="binary:logistic")
    xgboost("one-hot", BY_CATEGORY, True, True, max_cat_to_onehot=100)
    xgboost("pruned", Y, tree_method="exact", gamma=60, max_depth=DEPTH + 2)
    xgboost("no-splits", Y, gamma=1e9, base_score=2)
    xgboost("no-trees", Y, rounds=0)
    xgboost("forest", CLASSES, objective="multi:softmax", num_class=3, num_parallel_tree=2, subsample=0.5, rounds=1)
    xgboost("targets", TARGETS > 0, objective="binary:logistic", rounds=1)
    xgboost("linear", CLASSES, objective="multi:softprob", num_class=3, booster="gblinear")
    xgboost("expectiles", Y, objective="reg:expectileerror", expectile_alpha=[0.2, 0.5, 0.9], rounds=1)
    xgboost("pandas", frame([7, -3, 900, 12]))
    xgboost("pandas-large", frame(np.array([2**31 + 1, 5, 2**31 + 2, 2**31 + 3], np.uint32)), suffix=".ubj")
    for labels, objectives in [
        (POSITIVE, "reg:squaredlogerror reg:pseudohubererror reg:absoluteerror count:poisson reg:gamma reg:tweedie survival:cox survival:aft"),
        (BINARY, "reg:logistic binary:hinge rank:pairwise rank:ndcg rank:map"),
    ]:
        for objective in objectives.split():
            xgboost(objective.replace(":", "-"), labels, objective=objective, rounds=1)


def lightgbm_models():
    lightgbm("regression", Y, True)
    lightgbm("zero-missing", Y, True, zero_as_missing=True)
    lightgbm("none-missing", Y, True, use_missing=False)
    lightgbm("categorical", BY_CATEGORY, True, [2])
    lightgbm("linear", Y, True, [2], linear_tree=True, rounds=ROUNDS + 1)
    lightgbm("linear-classes", CLASSES, objective="multiclass", num_class=3, linear_tree=True)
    lightgbm("binary", BINARY, objective="binary", sigmoid=0.7)
    lightgbm("multiclass", CLASSES, objective="multiclass", num_class=3)
    lightgbm("multiclassova", CLASSES, objective="multiclassova", num_class=3, sigmoid=2, rounds=1)
    lightgbm("forest", CLASSES, objective="multiclass", num_class=3, boosting="rf", bagging_freq=1, bagging_fraction=0.5)
    lightgbm("sqrt", Y - 1, reg_sqrt=True)
    lightgbm("no-splits", Y, min_gain_to_split=1e9)
    lightgbm("custom", Y, objective=lambda scores, data: (scores - data.get_label(), np.ones(N)))
    lightgbm("pandas", frame([7, -3, 900.5, 12]), num_leaves=8)
    lightgbm("pandas-ordered", frame([7, -3, 900, 12], ordered=True), num_leaves=8)
    for labels, objectives in [
        (POSITIVE, "regression_l1 huber fair quantile mape poisson gamma tweedie"),
        (BINARY, "cross_entropy cross_entropy_lambda lambdarank rank_xendcg"),
    ]:
        for objective in objectives.split():
            lightgbm(objective, labels, objective=objective, rounds=1)


xgboost_formats()
if not args.old:
    xgboost_models()
    lightgbm_models()
