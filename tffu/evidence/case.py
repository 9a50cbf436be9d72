"""What an audit looks at: the rows that a request removed, and those to compare them with."""

import dataclasses

import numpy as np

from tffu.data import Encoder, Federation, Role, Roster
from tffu.data.backdoor import Backdoor, planted
from tffu.data.restoring import places_in


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One data set, with its roles and encoder before a request and after it. The rows line up."""

    before: Federation
    after: Federation
    backdoor: Backdoor | None = None
    erased: int = 0  # forgotten rows that the files no longer hold

    @classmethod
    def of(
        cls, roster: Roster, encoder: Encoder, after: Federation, backdoor: Backdoor | None = None
    ) -> "Case":
        """From the original's roster and encoder. Rows are matched by id."""
        at = places_in(roster, after.dataset)
        before = after.with_roles(np.where(at >= 0, roster.role[at], Role.UNUSED)).with_encoder(encoder)
        erased = np.isin(after.erased.ids, roster.ids[roster.role == Role.TRAIN])
        return cls(before, after, backdoor, int(erased.sum()))

    @property
    def forgotten(self) -> np.ndarray:
        return np.flatnonzero((self.before.role == Role.TRAIN) & (self.after.role == Role.FORGOTTEN))

    @property
    def columns(self) -> list[str]:
        """The columns that were forgotten."""
        kept = self.after.encoder.groups
        return [name for name in self.before.encoder.groups if name not in kept]

    @property
    def affected(self) -> np.ndarray:
        """Where a trace would show: the forgotten rows, or every training row if columns went."""
        return self.before.rows() if self.columns and not len(self.forgotten) else self.forgotten

    @property
    def lost_classes(self) -> bool:
        """Whether most forgotten rows are of classes that retraining never sees, and so cannot rate."""
        gone = ~np.isin(self.before.y[self.forgotten], self.before.y[self.after.rows()])
        return bool(2 * gone.sum() > len(gone))

    def for_attacks(self) -> Federation:
        """`before`, with any backdoor in held-out rows too, so that its rows have non-members like them."""
        everyone = self.before.with_roles(np.full_like(self.before.role, Role.TRAIN))
        return planted(everyone, self.backdoor).with_roles(self.before.role)
