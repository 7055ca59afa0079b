"""The GPUs that a build of torch runs on."""

import pytest

from builder.model.cuda import facts_of
from builder.model.platform import Platform


@pytest.mark.parametrize(
    ("torch", "cuda", "amd64", "arm64"),
    [
        ("2.6.0", "12.6", "Maxwell", "Hopper"),
        ("2.7.1", "12.8", "Turing", "Hopper"),
        ("2.9.1", "12.6", "Maxwell", "Ampere"),
        ("2.9.1", "12.8", "Volta", "Ampere"),
        ("2.11.0", "13.0", "Turing", "Ampere"),
    ],
)
def test_the_oldest_gpu_depends_on_the_platform(torch, cuda, amd64, arm64):
    oldest = {each: facts_of("main", {"torch": torch}, cuda, each).gpu_generations[0] for each in Platform}
    assert oldest == {Platform.AMD64: amd64, Platform.ARM64: arm64}
