"""Request an address with each HTTP client that the image has."""

from __future__ import annotations

import shutil
import subprocess
import urllib.request

import requests


def main(url: str) -> dict[str, str]:
    answers = {"urllib": urllib.request.urlopen(url).read().decode(), "requests": requests.get(url).text}
    for command in (["wget", "-q", "-O-"], ["curl", "-s"]):
        if shutil.which(command[0]):
            answers[command[0]] = subprocess.run([*command, url], capture_output=True, text=True).stdout
    return answers
