"""Small uses of Ray, run by the Python under test. Name some as arguments.

reproduce_incompatibilities.py runs this inside namespaces of its own, which also end the node.
"""

import importlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request

NODE = "192.0.2.1"
"""An alias of the loopback device. Ray would swap 127.0.0.1 for an address of its own finding."""
DASHBOARD = "http://127.0.0.1:8265"


def cli():
    subprocess.run(["ray", "--version"], check=True)


def node():
    options = [f"--node-ip-address={NODE}", "--num-cpus=4", "--object-store-memory=200000000"]
    subprocess.run(["ray", "start", "--head", "--disable-usage-stats", *options], check=True)
    time.sleep(5)  # `ray start` returns before the agents have had the time to die.
    with urllib.request.urlopen(f"{DASHBOARD}/api/v0/nodes", timeout=20) as response:
        states = [node["state"] for node in json.load(response)["data"]["result"]["result"]]
    assert states == ["ALIVE"], states


def ingress():
    """Define an application with a FastAPI ingress, which takes no node."""
    from fastapi import FastAPI
    from ray import serve

    api = FastAPI()

    @serve.deployment
    @serve.ingress(api)
    class Doubler:
        @api.get("/double/{number}")
        def double(self, number: int):
            return 2 * number

    return Doubler.bind()


def deployment_config():
    """Send a deployment's settings there and back as Serve does, which takes no node."""
    from ray.serve._private.config import DeploymentConfig

    DeploymentConfig.from_proto_bytes(DeploymentConfig().to_proto_bytes())


def import_serve():
    importlib.import_module("ray.serve")


def import_data():
    importlib.import_module("ray.data")


def import_dashboard():
    importlib.import_module("ray.dashboard.modules.job.job_agent")


def agent_server():
    """Make the dashboard agent's HTTP server as the agent does, before its event loop runs."""
    from ray.dashboard.http_server_agent import HttpServerAgent

    HttpServerAgent(NODE, 52365)


def tensor_frame():
    """Convert a table with a column of arrays as Ray Data does between two steps."""
    import numpy
    import pandas
    from ray.air.util.data_batch_conversion import _cast_ndarray_columns_to_tensor_extension

    _cast_ndarray_columns_to_tensor_extension(pandas.DataFrame({"image": [numpy.zeros((2, 2))] * 2}))


def _require_isolation():
    """Ray probes outside addresses as it starts, so it must have no way out."""
    routes = subprocess.check_output(["ip", "route"], text=True)
    if routes or os.getppid() > 1:
        sys.exit("Run the exercises through reproduce_incompatibilities.py, which isolates them.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{NODE}/32", "dev", "lo"], check=True)
    socket.sethostname("localhost")


if __name__ == "__main__":
    _require_isolation()
    for name in sys.argv[1:]:
        globals()[name.replace("-", "_")]()
        print(f"{name} works", flush=True)
