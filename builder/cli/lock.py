from typing import Annotated

import typer

from builder.cli.output import All, AsOf, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.errors import InputError, shown
from builder.model.locking import LockOptions, LockReport, Resolver
from builder.model.wording import human_size


def lock(
    context: typer.Context,
    names: Names = None,
    all_images: All = False,
    platforms: Platforms = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Upgrade every package.")] = False,
    upgrade_packages: Annotated[
        list[str] | None,
        typer.Option("--upgrade-package", metavar="P", help="Upgrade package P. Repeatable."),
    ] = None,
    as_of: AsOf = None,
    resolver: Annotated[Resolver, typer.Option(help="The resolver for pip packages.")] = Resolver.UV,
    repair: Annotated[bool, typer.Option("--repair", help="Replace pins whose files are gone.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 unless the lock is current. Offline; writes nothing.")
    ] = False,
    metadata: Annotated[
        bool, typer.Option("--metadata", help="Only add what the SBOM needs to a current lock. Moves no pin.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Pin every Debian, conda and pip file of an image. Existing pins are kept where possible.

    \b
    Example:
      imagebuild lock ray-serve --upgrade-package fastapi
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        if check and (upgrade or upgrade_packages or as_of or repair):
            cause = "--check changes nothing, so it cannot go with an upgrade, --as-of or --repair"
            raise InputError(cause, "Leave one of them out.")
        if metadata and (check or upgrade or upgrade_packages or as_of or repair):
            cause = "--metadata moves no pin, so it cannot go with an upgrade, --as-of, --repair or --check"
            raise InputError(cause, "Leave one of them out.")
        day = as_of.date() if as_of else None
        options = LockOptions(
            upgrade, upgrade_packages or (), day, resolver, repair, check, metadata=metadata
        )
        reports = pipeline.lock(project, selection(names, all_images, platforms), options)
    if as_json:
        print_json(images=reports)
    else:
        for report in reports:
            _print_report(report)


def _print_report(report: LockReport) -> None:
    outcome = f"wrote {shown(report.path)}" if report.written else "the lock is current"
    print(f"{report.name} ({report.platform}): {outcome}")
    print(f"  Python {report.python}, Ray {report.ray}; {report.files} files, {human_size(report.size)}")
    if report.cuda:
        print(f"  {report.cuda}")
    for filename in report.gone:
        print(f"  re-locked {filename}, which is gone from its source")
    for change in report.changed:
        move = " → ".join(filter(None, (change.old, change.new)))
        sign = "~" if change.old and change.new else "+" if change.new else "-"
        print(f"  {sign} {change.package} {move} ({change.part})")
