import torch  # isort: skip  # It loads the libraries that the extension is linked with.

import _scaled


def scale(values: torch.Tensor, factor: float) -> torch.Tensor:
    return _scaled.scale(values, factor)
