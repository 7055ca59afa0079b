"""Transform a small dataset through pandas and Arrow, and return its sum."""

import ray
import ray.data


def main(rows: int) -> int:
    ray.init(address="auto")
    dataset = ray.data.range(rows).map_batches(lambda frame: frame * 2, batch_format="pandas")
    return sum(int(row["id"]) for row in dataset.take_all())
