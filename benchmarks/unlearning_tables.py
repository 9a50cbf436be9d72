"""The tables of docs/unlearning.md, from the records of unlearning.py."""

import numpy as np
import pandas as pd

CASE = ["data", "seed", "request"]
OF_SINGLE_REQUESTS = ["told_apart", "verdict", "cpu_seconds", "levelled_cpu_seconds"]


def tables(records: pd.DataFrame) -> str:
    records = records.assign(**{name: np.nan for name in OF_SINGLE_REQUESTS if name not in records})
    original = records[records["method"] == "none"].set_index(CASE)
    kept = original[["distance", "forget_accuracy", "test_accuracy", "backdoor_success", "told_apart"]]
    records = records.join(kept.add_prefix("original_"), on=CASE)
    records["excess"] = records["original_distance"] - records["retrained_distance"]
    # Accuracy alone can tell an original apart that has no excess of distance to close.
    records["told"] = records["original_told_apart"].eq(True) & (records["excess"] > 0)
    records["closed"] = ((records["original_distance"] - records["distance"]) / records["excess"])[
        records["told"]
    ]
    for name in ("forget_accuracy", "test_accuracy", "backdoor_success"):
        records[f"{name}_gap"] = records[name] - records[f"retrained_{name}"]
    records["original_gap"] = records["original_test_accuracy"] - records["retrained_test_accuracy"]
    records["cost"] = records["cpu_seconds"] / records["levelled_cpu_seconds"]
    single = records[records["request"] != "twenty"]
    return "\n\n".join(map(_markdown, (_default(records), _methods(single), _verdicts(single))))


def _spread(values: pd.Series, scale: float = 100, style: str = ".1f") -> str:
    values = scale * values.dropna().astype(float)
    if not len(values):
        return ""
    return f"{values.mean():{style}}" + (f" ± {values.std():{style.lstrip('+')}}" if len(values) > 1 else "")


def _three(group: pd.DataFrame, name: str) -> str:
    means = [100 * group[f"{whose}{name}"].astype(float).mean() for whose in ("original_", "", "retrained_")]
    return "" if pd.isna(means[0]) else " / ".join(f"{mean:.0f}" for mean in means)


def _default(records: pd.DataFrame) -> pd.DataFrame:
    groups = records[records["method"] == "realign"].groupby(["data", "request"], sort=False)
    rows = [
        {
            "Data": data,
            "Request": request,
            "Seeds": len(group),
            "Forgotten rows, %": _three(group, "forget_accuracy"),
            "Gap": _spread(group["forget_accuracy_gap"], style="+.1f"),
            "Retraining's SD": f"{100 * group['retrained_forget_deviation'].pow(2).mean() ** 0.5:.1f}",
            "Test gap": _spread(group["test_accuracy_gap"], style="+.1f"),
            "Original's test gap": f"{100 * group['original_gap'].mean():+.1f}",
            "Backdoor, %": _three(group, "backdoor_success"),
            "Closed, % (seeds)": f"{closed} ({group['told'].sum()})"
            if (closed := _spread(group["closed"], style=".0f"))
            else "",
            "Cost, %": _spread(group["cost"], style=".0f"),
        }
        for (data, request), group in groups
    ]
    return pd.DataFrame(sorted(rows, key=lambda row: row["Data"], reverse=True))


def _methods(records: pd.DataFrame) -> pd.DataFrame:
    def closed(group: pd.DataFrame, *requests: str) -> str:
        return _spread(group["closed"][group["request"].isin(requests)], style=".0f")

    compared = records[~records["method"].isin(["none", "retrain", "overdone"])]
    return pd.DataFrame(
        {
            "Method": method,
            "Requests": len(group),
            "Closed, %": _spread(group["closed"], style=".0f"),
            "Within a client": closed(group, "fraction", "activity", "client"),
            "Class": closed(group, "class"),
            "Backdoor": closed(group, "backdoor"),
            "Test gap": _spread(group["test_accuracy_gap"], style="+.1f"),
            "Backdoor gap": _spread(group["backdoor_success_gap"], style="+.0f"),
            "Cost, %": _spread(group["cost"], style=".0f"),
            "Transfers, %": _spread(group["transfers"] / group["levelled_transfers"], style=".0f"),
        }
        for method, group in compared.groupby("method")
    )


def _verdicts(records: pd.DataFrame) -> pd.DataFrame:
    judged = records.dropna(subset="verdict")
    requests = judged["request"].isin(["class", "backdoor"]).map({True: "class, backdoor", False: "others"})
    return pd.crosstab(
        [requests.rename("Requests"), judged["method"].rename("Method")], judged["verdict"]
    ).reset_index()


def _markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
