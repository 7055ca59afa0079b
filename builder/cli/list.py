import typer

from builder.cli.output import Json, Verbose, command, print_json, print_table


def list_images(context: typer.Context, as_json: Json = False, verbose: Verbose = False) -> None:
    """List the images, their platforms and whether each lock is current.

    \b
    Example:
      imagebuild -C my-project list
    """
    with command(context, as_json, verbose) as project:
        from builder import pipeline

        images = pipeline.list_images(project)
    if as_json:
        print_json(images=images)
    elif images:
        columns = {
            "IMAGE": [each.name for each in images],
            "PLATFORM": [str(each.platform) for each in images],
            "LOCK": [str(each.lock) for each in images],
            "DEFAULT": ["yes" if each.default else "no" for each in images],
        }
        if any(each.same_as for each in images):
            columns["SAME-AS"] = [each.same_as or "-" for each in images]
        if not all(each.hermetic for each in images):
            columns["HERMETIC"] = ["yes" if each.hermetic else "no" for each in images]
        print_table([list(columns), *map(list, zip(*columns.values(), strict=True))])
    else:
        print("There are no images yet. Run imagebuild init NAME")
