"""What each client has spent, over every release."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tffu.privacy.accounting import Budget


class Charge(NamedTuple):
    purpose: str
    epsilon: float | None  # None where no guarantee holds
    delta: float | None


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Charges add up for each client. A row is one client's, so a run's guarantee is the largest total.

    A client who leaves stays in the ledger: what was published cannot be taken back.
    """

    charges: Mapping[str, tuple[Charge, ...]] = dataclasses.field(default_factory=dict)

    def charged(self, clients: Iterable[str], purpose: str, cost: Budget | None) -> "Ledger":
        charge = Charge(purpose, *(cost or (None, None)))
        return Ledger({**self.charges, **{name: (*self.charges.get(name, ()), charge) for name in clients}})

    def total(self, client: str | None = None) -> Budget | None:
        """One client's total, or the largest; None if anything was released without a guarantee."""
        totals = []
        for own in self.charges.values() if client is None else [self.charges[client]]:
            if any(charge.epsilon is None for charge in own):
                return None
            _, epsilons, deltas = zip(*own)
            totals.append((math.fsum(epsilons), math.fsum(deltas)))
        return Budget(*(float(f"{max(part):.12g}") for part in zip(*totals, (0.0, 0.0))))

    def paid_for(self, purpose: str) -> bool:
        return any(charge.purpose == purpose for own in self.charges.values() for charge in own)

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        return {name: [charge._asdict() for charge in own] for name, own in self.charges.items()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Iterable[Mapping[str, Any]]]) -> "Ledger":
        return cls({name: tuple(Charge(**charge) for charge in own) for name, own in saved.items()})
