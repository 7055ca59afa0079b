"""Deploy a FastAPI ingress, and send it a request."""

import json
import urllib.request
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve


def main() -> Any:
    ray.init(address="auto")
    app = FastAPI()

    @serve.deployment(ray_actor_options={"num_cpus": 0}, graceful_shutdown_wait_loop_s=0.1)
    @serve.ingress(app)
    class Doubler:
        @app.get("/double")
        def double(self, number: int) -> int:
            return 2 * number

    serve.run(Doubler.bind(), name="imagebuild")  # type: ignore[attr-defined]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open("http://127.0.0.1:8000/double?number=21") as response:
        answer = json.load(response)
    serve.shutdown()
    return answer
