"""One gRPC call through Ray's own generated stubs."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from ray.core.generated import ray_client_pb2, ray_client_pb2_grpc


class Server(ray_client_pb2_grpc.RayletDriverServicer):  # type: ignore[misc]
    def ClusterInfo(self, request: Any, context: Any) -> Any:
        return ray_client_pb2.ClusterInfoResponse(type=request.type, json="pong")


def main() -> Any:
    server = grpc.server(ThreadPoolExecutor(1))
    ray_client_pb2_grpc.add_RayletDriverServicer_to_server(Server(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            request = ray_client_pb2.ClusterInfoRequest(type=ray_client_pb2.ClusterInfoType.PING)
            return ray_client_pb2_grpc.RayletDriverStub(channel).ClusterInfo(request, timeout=20).json
    finally:
        server.stop(None)
