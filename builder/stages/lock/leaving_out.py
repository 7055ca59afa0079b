"""Tells the user where `leave-out` cannot do what it says."""

from builder.model.definition import Definition
from builder.model.leaving_out import LeftOut
from builder.model.lock import Lock
from builder.progress import log


def warn_of_idle_items(definition: Definition, lock: Lock) -> None:
    """A base image's layers are never rewritten, and removing a file above them would save nothing."""
    reasons = {
        LeftOut.CONDA: 'with python = "base", imagebuild adds no conda' if lock.base_python else "",
        LeftOut.RAY_JAVA: "Ray comes from the base image" if "ray" in lock.main.from_base else "",
    }
    for index, item in enumerate(definition.spec.leave_out):
        if reason := reasons.get(item):
            message = "%s: leaving out %s has no effect, because %s. The base image's own files all stay."
            log.warning(message, definition.origin("leave-out", index), item, reason)
