"""Finding the user's own code from its name."""

import pkgutil
import sys
from typing import Any

from tffu.errors import InputError


def import_named(name: str) -> Any:
    """The object that `package.module:function` names. The working directory is searched last."""
    sys.path.append("")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name!r}: {error}") from error
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(""))
