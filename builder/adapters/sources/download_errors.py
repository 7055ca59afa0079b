"""Errors and log lines about a `[[download]]`. They point at its table, and show no host or token."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from builder.errors import ImagebuildError
from builder.model.downloads import Download
from builder.progress import log

_URL = re.compile(r"(?<![\w+])[a-z][\w+]*://[^\s'\"]*[^\s'\":.,]")
_HOST = re.compile(r"(?:[\w+]+://)?(?:[^/]*@)?([\w-]+(?:\.[\w-]+)+|localhost|\[[0-9a-f:]+\])(?=[:/]|$)")


def without_hosts(text: str, addresses: Iterable[str]) -> str:
    for found in filter(None, map(_HOST.match, addresses)):
        text = re.sub(rf"(?<![\w.-]){re.escape(found[1])}(:\d+)?(?![\w-])", "its host", text)
    return re.sub(r"IMAGEBUILD_LOGIN_\w+", "IMAGEBUILD_LOGIN_<HOST>", text)


def without_addresses(text: str, addresses: Iterable[str]) -> str:
    return without_hosts(_URL.sub("its address", text), addresses)


@contextmanager
def about(download: Download, addresses: Sequence[str] = (), note: str = "") -> Iterator[None]:
    """Name the download in errors. `addresses` are those that it is read from."""

    def hidden(text: str) -> str:
        text = without_addresses(text, addresses)
        for name in re.findall(r"\$\{(\w+)\}", download.address):
            # A short value is no token, and would also be found inside hashes.
            if len(value := os.environ.get(name, "")) >= 8:
                text = text.replace(value, f"${{{name}}}")
        return text

    def hide(record: logging.LogRecord) -> bool:
        if without_hosts(message := record.getMessage(), addresses) != message:
            record.msg, record.args = hidden(message), ()
        return True

    log.addFilter(hide)
    try:
        yield
    except ImagebuildError as error:
        # doctor tries only the package sources, so it is no help here.
        remedy = re.sub("; imagebuild doctor .*", ".", error.remedy).replace("the mirror's ", "the ")
        cause = f"the download {download.name}{note}: {hidden(error.cause)}"
        raise type(error)(cause, without_hosts(remedy, addresses), error.origin or download.origin) from None
    finally:
        log.removeFilter(hide)
