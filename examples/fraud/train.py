"""Trains fraud.json on made-up payments, and writes XGBoost's predictions for others to testdata.

    python examples/fraud/train.py    # needs numpy and xgboost
"""
import collections
import csv
import math
from pathlib import Path

import numpy as np
import xgboost

HERE = Path(__file__).parent
MINUTE, DAY = 60, 86_400
START = 1_767_225_600  # 2026-01-01, in Unix seconds
FEATURES = ["amount", "recent_count", "day_sum", "versus_mean", "dispute_rate"]

# Each merchant's share of disputed payments. Those from m50 on are new, and have no row yet.
MERCHANTS, RISKY = 60, range(40, 50)
DISPUTE_RATES = {f"m{m}": (m - 35) / 200 if m in RISKY else (m + 1) / 4000 for m in range(50)}

Payment = collections.namedtuple("Payment", "at card merchant amount fraud")


def payments(seed, cards, days):
    """Returns payments in time order. A thief tries a stolen card with small amounts, and then spends quickly, mostly at risky merchants."""
    random, made = np.random.default_rng(seed), []

    def pay(card, at, gap, amounts, fraud):
        for amount in amounts:
            at += random.exponential(gap)
            merchant = random.choice(RISKY) if fraud and random.random() < 0.7 else random.integers(MERCHANTS)
            made.append(Payment(START + int(at), f"c{card}", f"m{merchant}", round(max(float(amount), 0.5), 2), fraud))
        return at

    for card in range(cards):
        usual = random.normal(3.2, 0.5)
        for at in random.uniform(0, days * DAY, random.poisson(2 * days)):  # a trip to the shops
            pay(card, at, 20 * MINUTE, random.lognormal(usual, 0.8, random.geometric(0.6)), False)
        if random.random() < 0.3:
            at = pay(card, random.uniform(0, days * DAY), MINUTE, random.uniform(0.5, 3, random.integers(0, 4)), True)
            pay(card, at, 2 * MINUTE, random.lognormal(5.5, 0.6, random.integers(1, 5)), True)
    return sorted(made)


def features(made):
    """Does what features.go does. That is exact for up to 128 payments of a card in a day, which none here reaches."""
    history, rows = collections.defaultdict(list), []
    for p in made:
        day = history[p.card] = [q for q in history[p.card] if p.at - q.at < DAY]
        total = 0.0
        for q in day:  # oldest first, as in the kernel; sum() rounds differently
            total += q.amount
        recent = sum(p.at - q.at < 10 * MINUTE for q in day)
        versus_mean = p.amount / (total / len(day)) if day else math.nan
        rows.append([p.amount, recent, total, versus_mean, DISPUTE_RATES.get(p.merchant, math.nan)])
        day.append(p)
    return xgboost.DMatrix(np.array(rows), [p.fraud for p in made], feature_names=FEATURES)


settings = {"objective": "binary:logistic", "max_depth": 4, "eta": 0.3, "seed": 1, "nthread": 1}
booster = xgboost.train(settings, features(payments(seed=1, cards=3000, days=7)), num_boost_round=25)
booster.save_model(HERE / "fraud.json")

held_out = payments(seed=2, cards=40, days=4)
with open(HERE / "testdata" / "predictions.csv", "w", newline="") as file:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["at", "card", "merchant", "dispute_rate", "amount", "prediction"])
    for p, prediction in zip(held_out, booster.predict(features(held_out))):
        table.writerow([p.at, p.card, p.merchant, DISPUTE_RATES.get(p.merchant), p.amount, prediction])
