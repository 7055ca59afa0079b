"""Infer the Ray version, Python version and platform from the name of an official Ray image."""

import re

from builder.model.definition import Located
from builder.model.platform import Platform
from builder.stages.init.importers.draft import Draft

_IMAGE = re.compile(r"(?:.*/)?(?:rayproject|anyscale)/(?P<name>ray(?:-ml|-llm)?)(?::(?P<tag>[^@]*))?(?:@.*)?")
_EXTRAS = "client,data,default,serve,train"


def add_image(draft: Draft, image: Located) -> None:
    if not (found := _IMAGE.fullmatch(image.text)):
        draft.leave(image, "it is no official Ray image, so its packages are unknown; list those you need")
        return
    tag = found["tag"] or ""
    release = re.match(r"\d+\.\d+\.\d+", tag)
    draft.rays.append(Located(f"ray[{_EXTRAS}]" + (f"=={release[0]}" if release else ""), image.origin))
    draft.note("Ray's official images have all its extras; keep in [ray] those you use, and add rllib if so")
    if python := re.search(r"\bpy3(\d+)", tag):
        draft.pythons.append(Located(f"==3.{python[1]}.*", image.origin))
    if "aarch64" in tag:
        draft.platforms.add(Platform.ARM64)
    if found["name"] != "ray":
        draft.leave(image, f"{found['name']} holds many more packages than Ray; list those you need")
    if re.search(r"\b(gpu|cu\d+)", tag):
        draft.note("torch and JAX bring CUDA as wheels; for a system CUDA, set [base] image", image.origin)
