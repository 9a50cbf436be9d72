"""The audit's per-record attack, from the retrained models and from shadows, after a client has left.

python benchmarks/attack.py
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffu

SEEDS, SHADOWS = range(60, 65), (0, 4)
RESULTS = Path(__file__).with_name("results") / "attack.csv"
# Default training leaks little, so the last three overfit on purpose.
CASES: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "watch": ("watch", None, {}),
    "adult": ("adult", None, {}),
    "adult-overfit": ("adult", 6000, {"rounds": 300, "learning_rate": 0.1}),
    "mnist-mlp": ("mnist", 6000, {"model": "mlp", "rounds": 60, "learning_rate": 0.1}),
    "hapt-mlp": ("hapt", None, {"model": "mlp", "rounds": 100}),
}


def measure(case: str, seed: int) -> Iterator[dict[str, Any]]:
    name, rows, options = CASES[case]
    data = tffu.load(name)
    if rows:
        data = data.take(np.sort(np.random.default_rng(seed).choice(len(data.rows), rows, replace=False)))
    run = tffu.train(data, seed=seed, **options)
    clients = run.federation.clients
    control = tffu.forget(run, client=clients[seed % len(clients)], method="retrain")
    for shadows in SHADOWS:
        found = tffu.audit(control, shadows=shadows).summary()
        original, retrained = (found[model]["lira_auc"] for model in ("original", "unlearned"))
        figures = {"original": original, "retrained": retrained, "lead": original - retrained}
        yield {"case": case, "seed": seed, "shadows": shadows, **figures}


def main() -> None:
    tffu.configure()
    table = pd.DataFrame([record for case in CASES for seed in SEEDS for record in measure(case, seed)])
    table.to_csv(RESULTS, index=False, float_format="%.4g")
    print(table.drop(columns="seed").groupby(["case", "shadows"], sort=False).agg(["mean", "std"]).round(3))


if __name__ == "__main__":
    main()
