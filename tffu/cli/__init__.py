"""The `tffu` command."""

import atexit
import contextlib
import gc
import io
import json
import sys
from collections.abc import Sequence

from tffu.cli.commands import COMMANDS
from tffu.cli.parsing import parse
from tffu.cli.printing import readable
from tffu.errors import InputError
from tffu.runtime import configure


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names from the data may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        name, given = parse(sys.argv[1:] if arguments is None else list(arguments))
        as_json = given.pop("json", False)
        configure()
        _collect_seldom()
        with contextlib.redirect_stdout(sys.stderr):  # stdout holds the result alone
            result = COMMANDS[name].run(**given)
        summary = result if isinstance(result, dict) else result.summary()
        print(json.dumps(summary, default=lambda value: value.tolist()) if as_json else readable(result))
    except InputError as error:
        print(f"tffu: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\ntffu: interrupted; no saved run was changed.", file=sys.stderr)
        return 130
    return getattr(result, "exit_status", 0)


def _collect_seldom() -> None:
    """Importing TensorFlow makes a million lasting objects; scanning them again and again costs a second."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
