"""`tffu demo`: the whole job, on real smartwatch recordings that need no download."""

import dataclasses
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import tffu
from tffu.outputs import check_free

CLIENT = "3"


@dataclasses.dataclass(frozen=True)
class Demo:
    out: Path
    original: Any
    unlearned: Any
    audit: Any
    report: Path

    def summary(self) -> dict[str, Any]:
        return {
            "out": str(self.out),
            "report": str(self.report),
            "train": self.original.summary(),
            "forget": self.unlearned.summary(),
            "audit": self.audit.summary(),
        }

    def __str__(self) -> str:
        trained, forgot = self.original.results, self.unlearned.results
        lines = (
            f"{trained['clients']} people trained a model of their exercises ({trained['engine']} engine).",
            f"Person {CLIENT} hid a backdoor in {forgot['forgotten_rows']} windows.",
            f"The method {forgot['method']} was then asked to forget those windows.\n",
            f"{self.audit}\n",
            f"The runs are in {self.out}. Open {self.report}",
        )
        return "\n".join(lines)


def demo(out: str | os.PathLike | None = None) -> Demo:
    """Train with a backdoor, forget its rows, audit and report. `out` is a new or empty folder."""
    folder = _unused() if out is None else Path(out)
    if not folder.is_dir() or any(folder.iterdir()):
        check_free(folder)
    first, second, page = folder / "original", folder / "unlearned", folder / "report.html"

    _announce(f"train watch --backdoor {CLIENT} --out {first}")
    original = tffu.train("watch", first, backdoor=CLIENT, progress=True)
    _announce(f"forget {first} --backdoored --out {second}")
    unlearned = tffu.forget(original, second, backdoored=True, progress=True)
    _announce(f"audit {second} --retrains 2")
    audit = tffu.audit(unlearned, retrains=2, progress=True)
    _announce(f"report {second} --out {page}")
    return Demo(folder, original, unlearned, audit, tffu.report.write(unlearned, page))


def _unused() -> Path:
    names = itertools.chain(["tffu-demo"], (f"tffu-demo-{number}" for number in itertools.count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _announce(command: str) -> None:
    print(f"$ tffu {command}", file=sys.stderr)
