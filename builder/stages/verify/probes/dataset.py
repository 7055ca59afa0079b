"""Use Ray Data as its getting-started guide does."""

from __future__ import annotations

import datetime
import decimal
import tempfile
from typing import Any, Iterator

import numpy
import pandas
import pyarrow
import pyarrow.compute
import ray
import ray.data
from imagebuild_probes import expect

ROWS = [{"id": number, "name": "ab"[number % 2], "score": number / 2} for number in range(8)]
ODD = {
    "text": ["é", None],
    "bytes": [b"\0\xff", b""],
    "time": [datetime.datetime(2024, 2, 29, 12), datetime.datetime(2025, 1, 1)],
    "money": [decimal.Decimal("1.50"), decimal.Decimal("2.25")],
    "tags": [["a", "b"], []],
    "place": [{"x": 1}, {"x": 2}],
}


class AddOne:
    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"id": batch["id"] + 1}


def ids(dataset: Any) -> list[int]:
    return [int(row["id"]) for row in dataset.take_all()]


def table() -> Any:
    return ray.data.from_arrow([pyarrow.Table.from_pylist(half) for half in (ROWS[:4], ROWS[4:])])


def batches() -> Iterator[str]:
    doubled = list(range(0, 16, 2))
    for kind, double in {
        "pandas": lambda frame: frame.assign(id=frame["id"] * 2),
        "numpy": lambda columns: {**columns, "id": columns["id"] * 2},
        "pyarrow": lambda rows: rows.set_column(0, "id", pyarrow.compute.multiply(rows["id"], 2)),
    }.items():
        yield kind + " batches"
        expect(sorted(ids(table().map_batches(double, batch_format=kind))), doubled)

    yield "rows and data frames"
    rows = ray.data.from_pandas(pandas.DataFrame(ROWS)).filter(lambda row: row["name"] == "a")
    expect(rows.map(lambda row: {"id": row["id"] + 1}).to_pandas()["id"].sum(), 16)

    yield "an actor pool"
    pooled = ray.data.range(8).map_batches(AddOne, compute=ray.data.ActorPoolStrategy(size=1))
    expect(sum(batch["id"].sum() for batch in pooled.iter_batches(batch_size=3)), 36)


def files(folder: str) -> Iterator[str]:
    for kind in ("Parquet", "CSV", "JSON"):
        yield kind
        path = f"{folder}/{kind}"
        getattr(table(), "write_" + kind.lower())(path)
        read = getattr(ray.data, "read_" + kind.lower())(path)
        expect(sorted(map(dict, read.take_all()), key=lambda row: row["id"]), ROWS)


def columns(folder: str) -> Iterator[str]:
    yield "tensors"
    images = ray.data.from_numpy(numpy.ones((4, 2, 3), "uint8"))
    images.map_batches(lambda frame: frame, batch_format="pandas").write_parquet(folder + "/tensors")
    expect(ray.data.read_parquet(folder + "/tensors").take_batch(4)["data"].shape, (4, 2, 3))
    ragged = ray.data.range(3).map(lambda row: {"image": numpy.ones((row["id"] + 1, 2))})
    expect(sorted(row["image"].shape for row in ragged.take_all()), [(1, 2), (2, 2), (3, 2)])

    yield "odd column types"
    ray.data.from_arrow(pyarrow.table(ODD)).write_parquet(folder + "/odd")
    odd = ray.data.read_parquet(folder + "/odd")
    expect(odd.take_batch(2, batch_format="pyarrow").to_pydict(), ODD)
    for kind in ("pandas", "numpy"):
        expect(len(odd.map_batches(lambda batch: batch, batch_format=kind).take_all()), 2)


def shuffles() -> Iterator[str]:
    yield "a shuffle and a sort"
    expect(ids(table().random_shuffle(seed=1).sort("id")), list(range(8)))

    yield "grouping"
    sums = table().groupby("name").sum("id").take_all()
    expect({row["name"]: row["sum(id)"] for row in sums}, {"a": 12, "b": 16})


def main() -> Iterator[str]:
    ray.init(address="auto")
    context = ray.data.DataContext.get_current()
    # Newer releases would start more shuffling actors than a small head has room for.
    context.default_hash_shuffle_parallelism = 1
    with tempfile.TemporaryDirectory() as folder:
        yield from batches()
        yield from files(folder)
        yield from columns(folder)
        yield from shuffles()
