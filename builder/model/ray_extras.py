"""Which of Ray's extras include others."""

from collections.abc import Iterable

_EVERYTHING = {"all", "all-cpp"}
_WITH_SERVE = {"serve-grpc", "serve-async-inference", "air", "llm", *_EVERYTHING}
_BROUGHT_BY = {
    "serve": _WITH_SERVE,
    "default": {"serve", *_WITH_SERVE},
    "data": {"air", "llm", *_EVERYTHING},
    "tune": {"train", "rllib", "air", *_EVERYTHING},
    "train": {"air", *_EVERYTHING},
    "cpp": {"all-cpp"},
    "llm": set(),
}


def has_extra(asked: Iterable[str], extra: str) -> bool:
    return not {extra, *_BROUGHT_BY.get(extra, _EVERYTHING)}.isdisjoint(asked)
