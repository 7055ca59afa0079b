"""Made-up locks whose files can be had, and a machine that reaches nothing but one registry."""

from contextlib import contextmanager

from tests.servers import Reply, Server


def fill_cache(cache, lock):
    """Put the files of a made-up lock into the cache. Each one's content is its `file`."""
    for file in lock.files():
        (path := cache.folder("new") / "file").write_text(file.file[: file.size])
        cache.files.adopt(path)


@contextmanager
def registry_alone(repository):
    """Gives the variables with which every other address leads to an empty server, which none may ask."""
    with Server(lambda request: Reply(404)) as empty:
        kinds = ("PIP", "CONDA", "TORCH", "DEBIAN", "UBUNTU", "HF")
        env = {f"IMAGEBUILD_{kind}_MIRROR": empty.url for kind in kinds}
        env |= dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), empty.url) | {
            "no_proxy": "localhost"
        }
        env |= {name.upper(): value for name, value in env.items()}
        # The tests' other servers are on 127.0.0.1, and so are behind the proxy.
        yield env | {"IMAGEBUILD_SOURCES_FROM": repository.replace("127.0.0.1", "localhost")}
    assert [request.path for request in empty.requests] == []
