import json
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from builder.cli.output import Json, Platforms, Verbose, command, print_json
from builder.model.leaving_out import LeftOut
from builder.model.wording import counted, human_size

if TYPE_CHECKING:
    from builder.model.sizes import SizeReport

# A name, its packed size and its unpacked size.
Row = tuple[str, int, int]

_EIGHTHS = " ▏▎▍▌▋▊▉"
_PRICES = {
    LeftOut.CONDA: "Baked envs still work, but nothing can make or change an env at run time.",
    LeftOut.RAY_JAVA: "Ray can start no Java workers.",
    LeftOut.DEBUG_SYMBOLS: "Native stack traces keep their function names, and lose their line numbers.",
}


def size(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The image, which must be built.")],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many layers and packages to show.")] = 12,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show what makes an image large, by layer and by package, and what could go. It needs no engine.

    \b
    Example:
      imagebuild size ray-serve --top 20
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        reports = pipeline.size(project, name, platforms or ())
    if as_json:
        print_json(images=reports)
    else:
        print("\n\n".join(size_text(report, top) for report in reports))


def size_text(report: "SizeReport", top: int) -> str:
    layers = _largest([(each.name, each.packed, each.unpacked) for each in report.layers], top)
    packages = _largest([(f"{p.name} ({p.kind})", p.packed, p.unpacked) for p in report.packages], top)
    savings = [(str(each.name), each.packed, each.unpacked) for each in report.could_go]
    rows = [*layers, *packages, *savings]
    width, scale = max(len(row[0]) for row in [*rows, ("COULD GO", 0, 0)]), max(row[1] for row in rows)
    room = min(max(shutil.get_terminal_size().columns - width - 23, 10), 50)

    def table(title: str, rows: Sequence[Row]) -> list[str]:
        lines = ["", f"{title:{width}}  {'PACKED':>8}  {'UNPACKED':>8}"]
        for name, packed, unpacked in rows:
            bar = _bar(room * packed / scale)
            lines.append(
                f"{name:{width}}  {human_size(packed):>8}  {human_size(unpacked):>8}  {bar}".rstrip()
            )
        return lines

    sizes = f"{human_size(report.packed)} packed, {human_size(report.unpacked)} unpacked"
    lines = [f"{report.name} ({report.platform}): {sizes}, in {counted(len(report.layers), 'layer')}"]
    lines += [f"Left out: {', '.join(report.left_out)}"] * bool(report.left_out)
    lines += [*table("LAYER", layers), *table("PACKAGE", packages)]
    return "\n".join([*lines, *(table("COULD GO", savings) if savings else ()), "", *_advice(report)])


def _largest(rows: list[Row], top: int) -> list[Row]:
    rows = sorted(rows, key=lambda row: -row[1])
    if len(rest := rows[top:]) < 2:
        return rows
    return [*rows[:top], (f"{len(rest)} more", sum(row[1] for row in rest), sum(row[2] for row in rest))]


def _bar(cells: float) -> str:
    if not (sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * round(cells)
    whole, eighths = divmod(round(cells * 8), 8)
    return "█" * whole + _EIGHTHS[eighths]


def _advice(report: "SizeReport") -> list[str]:
    if not report.could_go:
        return ["leave-out has nothing more to take from this image."]
    items, saved = [each.name for each in report.could_go], sum(each.packed for each in report.could_go)
    return [
        f"To save about {human_size(saved)} of {human_size(report.packed)}, "
        f"write this at the top of the spec, then lock and build it:",
        f"  leave-out = {json.dumps([item for item in LeftOut if item in (*report.left_out, *items)])}",
        *(f"{item}: {_PRICES[item]}" for item in items),
    ]
