"""Commands that notice two values for an option that takes one. Typer alone drops the first in silence."""

from copy import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

# These name what a command works on, so success would be claimed for one that was never looked at.
# Any other option is a setting, and scripts override their own default by giving it again.
_SUBJECTS = {"--address", "--against", "--from", "--image", "--name", "--platform"}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _report_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _report_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


def _report_repeats(command: Command | Group, context: Any, args: list[str]) -> None:
    """Parse the arguments as if every option could be repeated."""
    lenient = copy(command)
    lenient.params = [copy(each) for each in command.params]
    options = [each for each in lenient.params if isinstance(each, TyperOption)]
    single = [option for option in options if not (option.multiple or option.is_flag or option.count)]
    for option in single:
        option.multiple = True
    values, _, _ = lenient.make_parser(context).parse_args(list(args))
    for option in single:
        if len(set(values.get(option.name, ()))) < 2 or context.resilient_parsing:
            continue
        cause = f"Option '{option.opts[0]}' takes one value, but was given several."
        if option.opts[0] in _SUBJECTS:
            context.fail(f"{cause} Give it once, or run the command once for each value.")
        typer.echo(f"warning: {cause} The last one counts.", err=True)
