"""tffu's leads over the rivals, beside the project's targets."""

import pandas as pd
from workloads import WORKLOADS

OURS, RIVALS = "tffu-tff", ["stock-tff", "flower", "pfl", "bare-torch"]
MAIN_WORKLOADS = ["adult-10", "adult-500", "hapt", "mnist"]
_EACH = dict.fromkeys(MAIN_WORKLOADS, 1.0)

# Title: the column, the simulators whose lowest figure is divided by tffu's, and the least ratio aimed at.
COMPARISONS: dict[str, tuple[str, list[str], dict[str, float]]] = {
    "round, Flower or pfl": (
        "round_seconds",
        ["flower", "pfl"],
        dict.fromkeys(WORKLOADS, 2.0) | {"adult-10": 10, "adult-500": 10, "hapt": 2.5},
    ),
    "round, stock TFF": (
        "round_seconds",
        ["stock-tff"],
        {"adult-10": 20, "adult-500": 50, "hapt": 3, "mnist": 6},
    ),
    "round, bare PyTorch": ("round_seconds", ["bare-torch"], _EACH),
    "round, direct engine": ("round_seconds", ["tffu-direct"], dict.fromkeys(MAIN_WORKLOADS, 1 / 1.15)),
    "whole process, any framework": ("whole_seconds", RIVALS[:3], _EACH),
    "whole process, bare PyTorch": ("whole_seconds", ["bare-torch"], _EACH),
    "peak memory, Flower": ("peak_mb", ["flower"], _EACH),
}


def ratios(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each comparison whose simulators were all measured. Above 1, tffu's `tff` engine leads."""
    rows = []
    for title, (column, rivals, targets) in COMPARISONS.items():
        for workload, measured in results.groupby("workload", sort=False):
            figures = measured.set_index("simulator")[column].reindex([OURS, *rivals])
            if figures.isna().any():
                continue
            ratio, target = figures[rivals].min() / figures[OURS], targets.get(workload)
            verdict = "" if target is None else f"{'met' if ratio >= target else 'MISSED'}: {target:.3g}"
            best = figures[rivals].idxmin()
            rows.append(
                {"comparison": title, "workload": workload, "best": best, "ratio": ratio, "target": verdict}
            )
    return pd.DataFrame(rows)
