"""Grids of settings and seeds, run anywhere and gathered into one table."""

from tffu.sweeps.sweeping import sweep
from tffu.sweeps.tables import curves, intervals

__all__ = ["curves", "intervals", "sweep"]
