"""An audit's result, for a terminal, a notebook or JSON."""

import dataclasses
import html
import textwrap
from typing import Any

import pandas as pd

from tffu.text import printable

MODELS = ("original", "unlearned", "retrained")
FIGURES = {
    "test_accuracy": ("test accuracy", ".1%"),
    "requester_accuracy": ("the requesters' test accuracy", ".1%"),
    "retain_accuracy": ("accuracy on the remaining rows", ".1%"),
    "forget_accuracy": ("accuracy on the forgotten rows", ".1%"),
    "backdoor_success": ("backdoor success", ".1%"),
    "distance": ("distance from retraining (bits)", ".3f"),
    "mia_accuracy": ("membership attack accuracy", ".1%"),
    "lira_auc": ("per-record attack AUC", ".2f"),
    "lira_tpr": ("per-record attack TPR at 1% FPR", ".1%"),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    findings: dict[str, Any]

    @property
    def verdict(self) -> str:
        return self.findings["verdict"]

    @property
    def reason(self) -> str:
        return self.findings["reason"]

    def summary(self) -> dict[str, Any]:
        return self.findings

    def by_client(self) -> pd.DataFrame:
        """Each client's accuracy on its own test rows, under the three models."""
        return pd.DataFrame(self.findings["clients"])

    def table(self) -> pd.DataFrame:
        """The main figures as text. Retraining's come with their standard deviation between seeds."""
        found, lines = self.findings, {}
        for name, (title, style) in FIGURES.items():
            if found["unlearned"].get(name) is not None:
                cells = ["" if (own := found[model][name]) is None else f"{own:{style}}" for model in MODELS]
                if found["retrains"] > (2 if name == "distance" else 1):  # two models make one pair
                    cells[-1] += f" ± {found['retrained_deviation'][name]:{style}}"
                lines[title] = cells
        for name, title, style in (("seconds", "seconds", ".2f"), ("transfers", "model transfers", ",")):
            costs = [found["cost"].get(model, {}).get(name) for model in MODELS]
            lines[title] = ["" if cost is None else f"{cost:{style}}" for cost in costs]
        return pd.DataFrame.from_dict(lines, "index", columns=MODELS)

    def _remarks(self) -> list[str]:
        return [self.reason, *(f"Note: {note}" for note in self.findings["notes"])]

    def __repr__(self) -> str:
        return f"<Audit: {self.verdict}>"

    def __str__(self) -> str:
        shown = (printable(text) for text in self._remarks())
        remarks = "\n".join(textwrap.fill(text, 100) for text in shown)
        return f"{self.table().to_string(col_space=11)}\n\nVerdict: {self.verdict}\n{remarks}"

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html.escape(text)}</p>" for text in self._remarks())
        return f"<p><b>Verdict: {html.escape(self.verdict)}</b></p>{remarks}{self.table().to_html()}"
