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
        rows = [[each.name, each.platform, each.lock, "yes" if each.default else "no"] for each in images]
        print_table([["IMAGE", "PLATFORM", "LOCK", "DEFAULT"], *rows])
    else:
        print("There are no images yet. Run imagebuild init NAME")
