"""Tell whether this Python can compute on an NVIDIA GPU, and if not, why.

    python gpu.py [--framework torch|tensorflow|jax] [--json]
    kubectl exec -i POD -- python - < gpu.py

It compares what the driver, the framework and Ray each see, and then a GPU's result with the CPU's.
It needs only the framework. Where Ray is installed, the work is a num_gpus=1 task on a private
instance of Ray, so a running cluster is left alone. Exits 0 if the verdict is "ok", and 1 otherwise.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import re
import sys
import tempfile
from glob import glob
from importlib import metadata
from importlib.util import find_spec
from typing import Any

SIDE = 32
# The inputs are small whole numbers, so even a GPU's reduced precision comes far closer than this.
TOLERANCE = 0.05
CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NO_DEVICE = 34, 100
CAPABILITY_ATTRIBUTES = (75, 76)


class Verdict(Exception):
    """Its arguments are the verdict's name and the reason."""


def square(side: int) -> list[list[float]]:
    return [[float((row * 7 + column * column) % 9 - 4) for column in range(side)] for row in range(side)]


# Each `compute` is a matrix product and a convolution, which take cuBLAS and cuDNN.
class Torch:
    def build(self) -> dict[str, Any]:
        import torch

        flags = torch._C._cuda_getArchFlags() if torch.version.cuda else ""
        return {"version": torch.__version__, "cuda": torch.version.cuda, "targets": (flags or "").split()}

    def count(self) -> int:
        import torch

        torch.cuda.init()
        return int(torch.cuda.device_count())

    def compute(self, on_gpu: bool) -> tuple[bool, Any]:
        import torch

        matrix, kernel = (torch.tensor(square(n), device="cuda" if on_gpu else "cpu") for n in (SIDE, 3))
        result = torch.nn.functional.conv2d((matrix @ matrix)[None, None], kernel[None, None])
        return result.is_cuda, result.flatten().tolist()


class TensorFlow:
    def build(self) -> dict[str, Any]:
        import tensorflow as tf

        about = tf.sysconfig.get_build_info()
        cuda = about.get("cuda_version") if about.get("is_cuda_build") else None
        targets = list(about.get("cuda_compute_capabilities", ())) if cuda else []
        return {"version": tf.__version__, "cuda": cuda, "targets": targets}

    def count(self) -> int:
        import tensorflow as tf

        return len(tf.config.list_physical_devices("GPU"))

    def compute(self, on_gpu: bool) -> tuple[bool, Any]:
        import tensorflow as tf

        tf.config.set_soft_device_placement(False)
        with tf.device("/GPU:0" if on_gpu else "/CPU:0"):
            matrix, kernel = tf.constant(square(SIDE)), tf.reshape(square(3), [3, 3, 1, 1])
            result = tf.nn.conv2d(tf.reshape(matrix @ matrix, [1, SIDE, SIDE, 1]), kernel, 1, "VALID")
        return "GPU" in result.device, result.numpy().flatten().tolist()


class Jax:
    def build(self) -> dict[str, Any]:
        import jax

        names = " ".join(f"{each.metadata['Name']}=={each.version}" for each in metadata.distributions())
        # CUDA support is a plugin; before 0.4.30 it was a build of jaxlib.
        majors = re.findall(r"(?:jax[-_]cuda(?=\d+[-_]plugin)|jaxlib==\S+\+cuda)(\d+)", names)
        return {"version": jax.__version__, "cuda": max(majors, default=None), "targets": []}

    def count(self) -> int:
        import jax

        return len(jax.devices("cuda"))

    def compute(self, on_gpu: bool) -> tuple[bool, Any]:
        import jax

        with jax.default_device(jax.devices("cuda" if on_gpu else "cpu")[0]):
            matrix, kernel = jax.numpy.array(square(SIDE)), jax.numpy.array(square(3))
            result = jax.lax.conv((matrix @ matrix)[None, None], kernel[None, None], (1, 1), "VALID")
        return all(device.platform != "cpu" for device in result.devices()), result.flatten().tolist()


FRAMEWORKS: dict[str, Any] = {"torch": Torch(), "tensorflow": TensorFlow(), "jax": Jax()}


def ask_driver() -> dict[str, Any]:
    """Query the driver through libcuda, since a container may lack nvidia-smi."""
    nodes = glob("/dev/nvidia[0-9]*")
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        if nodes:
            raise Verdict("no-driver", f"there is {nodes[0]}, but no driver library ({error})") from None
        raise Verdict("no-device", "there is no NVIDIA device or driver") from None

    def number(function: Any, *arguments: int) -> int:
        value = ctypes.c_int()
        function(ctypes.byref(value), *arguments)
        return value.value

    if code := cuda.cuInit(0):
        if code == CUDA_ERROR_NO_DEVICE or (code == CUDA_ERROR_STUB_LIBRARY and not nodes):
            shown = os.environ.get("CUDA_VISIBLE_DEVICES")
            hidden = "" if shown is None else f" (CUDA_VISIBLE_DEVICES is {shown!r})"
            raise Verdict("no-device", f"the driver sees no GPU{hidden}")
        raise Verdict("no-driver", f"the driver's library loads, but does not start (CUDA error {code})")
    devices = []
    for index in range(number(cuda.cuDeviceGetCount)):
        device, name = number(cuda.cuDeviceGet, index), ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        capability = [number(cuda.cuDeviceGetAttribute, each, device) for each in CAPABILITY_ATTRIBUTES]
        devices.append({"name": name.value.decode(), "capability": capability})
    version = number(cuda.cuDriverGetVersion)
    return {"cuda": f"{version // 1000}.{version % 1000 // 10}", "devices": devices}


def serves(targets: list[str], capability: list[int]) -> bool:
    """Whether a build supports a GPU. Machine code needs the same major version; PTX runs on later GPUs."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(targets)):
        if [int(major), int(minor)] <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return not targets


def require_fit(title: str, build: dict[str, Any], driver: dict[str, Any]) -> None:
    # Within a major version of CUDA, an older driver runs a newer build.
    if int(driver["cuda"].split(".")[0]) < int(build["cuda"].split(".")[0]):
        reason = f"the driver runs CUDA up to {driver['cuda']}, and {title} is built for {build['cuda']}"
        raise Verdict("driver-too-old", reason)
    for device in driver["devices"]:
        if not serves(build["targets"], device["capability"]):
            has = "{} is sm_{}{}".format(device["name"], *device["capability"])
            raise Verdict("gpu-not-served", f"{has}, and {title} has code for {' '.join(build['targets'])}")


def in_a_task(framework: Any, devices: int) -> Any:
    import ray

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        private = {"_temp_dir": folder, "_node_ip_address": "127.0.0.1"}
        ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=10**8, **private)
        try:
            if (seen := int(ray.cluster_resources().get("GPU", 0))) != devices:
                raise Verdict("ray-disagrees", f"the driver sees {devices} GPUs, and Ray {seen}")
            task = ray.remote(num_gpus=1, max_retries=0)(lambda: (framework.count(), framework.compute(True)))
            given, outcome = ray.get(task.remote())
        finally:
            ray.shutdown()
    if given != 1:
        raise Verdict("ray-disagrees", f"a num_gpus=1 task sees {given} GPUs")
    return outcome


def examine(name: str | None, report: dict[str, Any]) -> str:
    """Fills in the report as it goes, and raises a `Verdict` at the first fault."""
    if not (name := next(filter(find_spec, [name] if name else FRAMEWORKS), None)):
        raise Verdict("no-framework", f"{sys.executable} does not have the framework")
    framework = FRAMEWORKS[name]
    build = report["build"] = {"framework": name, **framework.build()}
    title = f"{name} {build['version']}"
    if not build["cuda"]:
        raise Verdict("cpu-build", f"{title} is built without CUDA")
    driver = report["driver"] = ask_driver()
    require_fit(title, build, driver)
    devices = len(driver["devices"])
    if (seen := framework.count()) != devices:
        raise Verdict("framework-disagrees", f"the driver sees {devices} GPUs, and {title} {seen}")

    report["ray"] = metadata.version("ray") if find_spec("ray") else None
    was_on_gpu, values = in_a_task(framework, devices) if report["ray"] else framework.compute(True)
    if not was_on_gpu:
        raise Verdict("framework-disagrees", f"{title} computed on the CPU when told to use the GPU")
    errors = [abs(got - right) for got, right in zip(values, framework.compute(False)[1])]
    # Written so that a NaN fails.
    if wrong := [error for error in errors if not error <= TOLERANCE]:
        raise Verdict("wrong-result", f"{len(wrong)} of {len(errors)} values differ from the CPU's")
    report["largest_error"] = max(errors)
    gpus = f"{devices} × {driver['devices'][0]['name']}, with a driver for CUDA {driver['cuda']}"
    where = (
        f"in a num_gpus=1 task of Ray {report['ray']}" if report["ray"] else "without Ray, which is absent"
    )
    return f"{title} (CUDA {build['cuda']}) gets the CPU's result on {gpus}, {where}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--framework", choices=list(FRAMEWORKS), help="by default, the first one installed")
    parser.add_argument("--json", action="store_true", help="print all that was seen, as the last line")
    options = parser.parse_args()
    # JAX and TensorFlow would each take most of the GPU's memory from whatever else runs there.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
    # Despite its name, the second variable keeps Ray on loopback on Linux too.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    report: dict[str, Any] = {}
    try:
        verdict, detail = "ok", examine(options.framework, report)
    except Verdict as raised:
        verdict, detail = raised.args
    as_json = json.dumps({"verdict": verdict, "detail": detail, **report})
    print(as_json if options.json else f"{verdict}: {detail}")
    return 0 if verdict == "ok" else 1


if __name__ == "__main__":
    sys.exit(main())
