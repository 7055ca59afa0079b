"""Run the checks on an image that was built here."""

from dataclasses import replace

from builder.errors import RefusedError
from builder.model.checks import ImageReport, VerifyOptions
from builder.model.target import Target
from builder.project import Project
from builder.stages.build.image import built_image, loaded_tag
from builder.stages.verify.suite import verify_image


def verify_built(project: Project, target: Target, options: VerifyOptions) -> ImageReport:
    """The report has the digest that `push` will give, which most engines do not know."""
    tag = loaded_tag(project, target)
    try:
        digest = built_image(project, target).digest
    except RefusedError:  # The cache was pruned, and only the engine has the image.
        digest = None
    return replace(verify_image(tag, target, options), digest=digest)
