"""A download's layers, placed among the files of the layers below."""

from collections.abc import Sequence
from pathlib import Path

from builder.adapters.archive import Entry
from builder.adapters.cache import Cache
from builder.adapters.sources.download_errors import about
from builder.errors import InputError, RefusedError
from builder.model.downloads import Downloaded
from builder.model.oci import Layer
from builder.progress import track
from builder.stages.build.app_layer import files_of, placed_entries, remember_listing
from builder.stages.build.seal import Sealer
from builder.stages.plan import placement
from builder.stages.plan.download_files import PlacedLayer, placed_files
from builder.stages.plan.scripts.place_files import Copy, Misplaced, Node, Placement


def download_layers(
    step: Downloaded, cache: Cache, below: Sequence[Layer], sealer: Sealer, scratch: Path
) -> list[Layer]:
    """This takes the sealer's turn itself."""
    in_image = files_of(cache, below)

    def seal(name: str, part: PlacedLayer) -> Layer:
        copies, contents = part

        def file_entry(path: str, node: Node) -> Entry:
            content = contents[node.source]
            return Entry(path, content, node.mode, uid=node.uid, gid=node.gid, identity=content)

        places = Placement(in_image.get, placement.USERS_FOLDER, placement.PREFIXES)
        while copies:
            _place(places, copies.pop(0))
        layer = sealer.seal(name, step, placed_entries(places, file_entry))
        remember_listing(cache, layer, places.placed)
        in_image.update(places.placed)
        return layer

    with (
        sealer.turn,
        track(f"Seal {step.name}"),
        placed_files(step, cache.files, scratch) as parts,
        about(step.download),
    ):
        return [seal(name, part) for name, part in zip(step.layer_names, parts, strict=True)]


def _place(places: Placement, copy: Copy) -> None:
    try:
        places.add(copy._replace(files={}))
        way = list(places.placed)
        places.add(copy)
    except Misplaced as error:
        raise InputError(
            str(error).removeprefix(f"{copy.written_at}: "), "Choose another path for to."
        ) from None
    # A single file follows a link at `to` itself, which the user wrote.
    top = f"{way[-1]}/" if way and not copy.own_name else ""
    if outside := [path for path in places.placed if not path.startswith(top) and path not in way]:
        cause = f"a link in the image would lead its files out of {copy.folder}, to /{outside[-1]}"
        raise RefusedError(cause, "Choose a folder of its own for to.")
