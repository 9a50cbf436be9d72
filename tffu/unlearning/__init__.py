"""Forgetting: requests, the protocol that a method follows, and one file for each method."""

from tffu.unlearning.kl import kl_unlearn
from tffu.unlearning.protocol import Method, Task, Unlearned
from tffu.unlearning.repairing import repair

__all__ = ["Method", "Task", "Unlearned", "kl_unlearn", "repair"]
