import typer

from builder.cli.build import Locked
from builder.cli.output import All, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.errors import shown


def render(
    context: typer.Context,
    names: Names = None,
    all_images: All = False,
    platforms: Platforms = None,
    locked: Locked = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write the Dockerfile from the spec and its lock.

    An image with no lock at all is locked first; a stale lock is refused.

    \b
    Example:
      imagebuild render ray-serve
    """
    with command(context, as_json, verbose) as project:
        from builder import pipeline

        targets = pipeline.render(project, selection(names, all_images, platforms), locked=locked)
    images = [
        {
            "name": target.name,
            "platform": target.platform,
            "dockerfile": shown(target.build_dir / "Dockerfile"),
        }
        for target in targets
    ]
    if as_json:
        print_json(images=images)
    else:
        print("\n".join(f"wrote {image['dockerfile']}" for image in images))
