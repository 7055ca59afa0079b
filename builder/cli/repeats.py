"""Commands that refuse two values for an option that takes one. Typer alone would drop the first."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: Command | Group, context: Any, args: list[str]) -> None:
    """Parse the arguments as if every option could be repeated."""
    lenient = copy(command)
    lenient.params = [copy(each) for each in command.params]
    options = [each for each in lenient.params if isinstance(each, TyperOption)]
    single = [option for option in options if not (option.multiple or option.is_flag or option.count)]
    for option in single:
        option.multiple = True
    values, _, _ = lenient.make_parser(context).parse_args(list(args))
    for option in single:
        if len(set(values.get(option.name, ()))) > 1 and not context.resilient_parsing:
            remedy = "Give it once, or run the command once for each value."
            context.fail(f"Option '{option.opts[0]}' takes one value, but was given several. {remedy}")
