"""The command line's flags, generated from the option groups."""

import argparse
import dataclasses
import pkgutil
from collections.abc import Iterable
from typing import Any, NoReturn

import tffu
from tffu.cli.commands import COMMANDS
from tffu.errors import InputError, unknown
from tffu.options.base import flag


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and only the options that were given."""
    top = _Parser(prog="tffu", description=str(tffu.__doc__).splitlines()[0], allow_abbrev=False)
    top.add_argument("--version", action="version", version=f"tffu {tffu.__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {
        name: commands.add_parser(
            name,
            help=command.help,
            description=command.help,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for name, command in COMMANDS.items()
    }
    if not arguments or arguments[0].startswith("-"):
        top.parse_args(arguments or ["--help"])
    name = arguments[0]
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    parser, command = parsers[name], COMMANDS[name]
    for spelling, details in command.arguments.items():
        parser.add_argument(spelling, **details)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    flags = [spelling for spelling in (*command.arguments, "--json") if spelling.startswith("--")]
    for path in command.groups:
        group = pkgutil.resolve_name(f"tffu.options.{path}")
        flags += _add_flags(
            parser.add_argument_group(group.__name__.lower()), dataclasses.fields(group), flags
        )

    for argument in arguments[1:]:
        spelling = argument.partition("=")[0]
        if spelling.startswith("--") and spelling not in (*flags, "--help", "--"):
            raise unknown("option", spelling, flags)
    return name, vars(parser.parse_args(arguments[1:]))


def _add_flags(section: Any, fields: Iterable[dataclasses.Field], taken: list[str]) -> list[str]:
    added = []
    for field in fields:
        if not field.metadata or flag(field.name) in taken:
            continue
        details, text = field.metadata, field.metadata["help"].rstrip(".").replace("%", "%%")
        text = text[0].lower() + text[1:] if text[1].islower() else text
        if details["parse"] is bool:
            shape: dict[str, Any] = {"action": "store_true"}
        else:
            default = {int: "N", float: "X"}.get(details["parse"], field.name.rstrip("_").upper())
            shape = {
                "type": details["parse"],
                "metavar": details["metavar"] or "|".join(details["choices"]) or default,
            }
            shape |= {"nargs": "+", "action": "extend"} if details["many"] else {}
            text += "" if field.default in (None, ()) or "default" in text else f" (default: {field.default})"
        section.add_argument(flag(field.name), dest=field.name, help=text, **shape)
        added.append(flag(field.name))
    return added
