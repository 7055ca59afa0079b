"""Use Ray Serve as its getting-started and HTTP guides do."""

# FastAPI reads annotations when it runs, so they must not be postponed here.
import json
from typing import Any, AsyncIterator, Iterator, List

import ray
from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import StreamingResponse
from imagebuild_probes import expect, request
from pydantic import BaseModel
from ray import serve
from starlette.requests import Request

SITE = "http://127.0.0.1:8000"
# The replicas stay on the head, though another check's worker may have joined.
ON_THE_HEAD = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
LIGHT = {"ray_actor_options": ON_THE_HEAD, "graceful_shutdown_wait_loop_s": 0.1}


class Order(BaseModel):
    item: str
    count: int = 1


class Model:
    async def __call__(self, request: Request) -> Any:
        return {"echo": await request.json()}

    async def double(self, numbers: List[int]) -> List[int]:
        return [2 * number for number in numbers]

    def spell(self, word: str) -> Iterator[str]:
        yield from word


def application() -> Any:
    app, router = FastAPI(), APIRouter()

    class Batched(Model):
        double = serve.batch(Model.double)

    def discount() -> int:
        return 5

    class Shop:
        def __init__(self, model: Any) -> None:
            self.model = model

        @app.get("/square/{number}")
        def square(self, number: int, plus: int = 0) -> int:
            return number * number + plus

        @app.post("/order", response_model=Order)
        def order(self, order: Order, off: int = Depends(discount)) -> Order:
            return Order(item=order.item, count=order.count - off)

        @router.get("/stock")
        def stock(self) -> int:
            return 7

        @app.get("/double")
        async def double(self, number: int) -> Any:
            return await self.model.double.remote(number)

        @app.get("/spell")
        def spell(self, word: str) -> StreamingResponse:
            async def letters() -> AsyncIterator[str]:
                async for letter in self.model.options(stream=True).spell.remote(word):
                    yield letter + "\n"

            return StreamingResponse(letters(), media_type="text/plain")

    app.include_router(router, prefix="/v1")
    return serve.deployment(**LIGHT)(serve.ingress(app)(Shop)).bind(serve.deployment(**LIGHT)(Batched).bind())


def uses(dashboard: str) -> Iterator[str]:
    yield "a FastAPI ingress"
    handle = serve.run(application(), name="imagebuild")
    expect(request(SITE + "/square/6?plus=6"), "42")

    yield "a request body"
    expect(json.loads(request(SITE + "/order", {"item": "tea", "count": 8})), {"item": "tea", "count": 3})
    expect("/order" in json.loads(request(SITE + "/openapi.json"))["paths"], True)

    yield "an included router"
    expect(request(SITE + "/v1/stock"), "7")

    yield "composition with batching"
    expect(request(SITE + "/double?number=21"), "42")
    expect(handle.double.remote(4).result(), 8)

    yield "streaming"
    expect(request(SITE + "/spell?word=ray"), "r\na\ny\n")

    yield "a plain deployment"
    serve.run(serve.deployment(**LIGHT)(Model).bind(), name="imagebuild-plain", route_prefix="/plain")
    expect(json.loads(request(SITE + "/plain", [1])), {"echo": [1]})

    yield "the status that KubeRay polls"
    applications = json.loads(request(dashboard + "/api/serve/applications/", token=True))["applications"]
    expect(applications["imagebuild"]["status"], "RUNNING")


def main(dashboard: str) -> Iterator[str]:
    ray.init(address="auto")
    yield from uses(dashboard)
    serve.shutdown()
