"""A real `bagrank serve` on loopback: cheap calls, HTTP beside gRPC, overload, and memory over many calls.

python -m bagrank.tools.bench.load --data DATA [--only by-id|http|overload|memory] [--calls 10000]
"""

import argparse
import asyncio
import base64
import io
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import grpc
import grpc.aio
import msgspec
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

from ...proto.v1 import reranker_pb2 as pb
from ...service.client import AsyncClient, Client

BAGRANK = str(Path(sys.executable).with_name("bagrank"))
RERANK = "/bagrank.v1.Reranker/Rerank"
KEYWORD = "leopard"
CPU = "process_cpu_seconds_total"
EMPTY_SERVER = """
import asyncio, sys, grpc
from bagrank.proto.v1 import reranker_pb2 as pb
async def main():
    reply = pb.RerankResponse.FromString(bytes.fromhex(sys.argv[1]))
    async def rerank(request, context):
        return reply
    method = grpc.unary_unary_rpc_method_handler(rerank, pb.RerankRequest.FromString, type(reply).SerializeToString)
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("bagrank.v1.Reranker", {"Rerank": method})])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()
asyncio.run(main())
"""


class Target(msgspec.Struct):
    grpc: str
    http: str
    photos: list[bytes]
    serial: Iterator[int] = msgspec.field(default_factory=itertools.count)

    def unseen(self, count: int) -> list[bytes]:
        """Bytes after a JPEG's end change its hash, so no cache knows it."""
        return [self.photos[n % len(self.photos)] + b"%d" % n for n in itertools.islice(self.serial, count)]

    async def metric(self, name: str) -> float:
        async with aiohttp.request("GET", f"{self.http}/metrics") as response:
            return float((await response.text()).partition(f"\n{name} ")[2].split()[0])

    def unseen_requests(self, count: int) -> Iterator[bytes]:
        """Made by joining serialised pieces, since the load generator shares the server's cores."""
        messages = (pb.RerankRequest(query=KEYWORD, images=[pb.Image(data=data + bytes(8))]) for data in self.photos)
        heads = itertools.cycle([message.SerializeToString()[:-8] for message in messages])
        while True:
            yield b"".join(piece for _ in range(count) for piece in (next(heads), next(self.serial).to_bytes(8)))


@contextmanager
def process(*command: str, **streams: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **streams) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextmanager
def served(data: Path) -> Iterator[Target]:
    """With the default settings, so every call is also logged."""
    with tempfile.TemporaryDirectory() as scratch:
        command, log = [BAGRANK, "--store", f"{scratch}/store"], Path(scratch, "log")
        imports = (["import", keyword, str(data / "crawls/real" / keyword)] for keyword in (KEYWORD, "rose"))
        for step in (*imports, ["train", KEYWORD]):
            subprocess.run([*command, *step], check=True, capture_output=True)
        ports = "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"
        with log.open("w") as file, process(*command, "serve", *ports, stderr=file) as server:
            while '"ready"' not in log.read_text():
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            listening = json.loads(log.read_text().splitlines()[0])
            photos = [path.read_bytes() for path in sorted((data / "photos").rglob("*.jpg"))[:100]]
            yield Target(listening["grpc"], listening["http"], photos)


async def by_id(target: Target, _: int) -> None:
    """The empty call has the same request and reply, to a bare grpc.aio server whose handler does nothing."""
    with Client(target.grpc) as client:
        bags = [bag for category in client.categories() for bag in client.category(category.keyword).bags]
    ids = list(dict.fromkeys(image for bag in bags for image in bag.image_ids))[:100]
    request = pb.RerankRequest(query=KEYWORD, images=[pb.Image(id=image) for image in ids])

    def caller(address: str) -> Callable[[pb.RerankRequest], pb.RerankResponse]:
        channel = grpc.insecure_channel(address)
        return channel.unary_unary(RERANK, pb.RerankRequest.SerializeToString, pb.RerankResponse.FromString)

    ours = caller(target.grpc)
    reply = ours(request).SerializeToString().hex()
    with process(sys.executable, "-c", EMPTY_SERVER, reply, stdout=subprocess.PIPE) as bare:
        assert bare.stdout
        calls = {"ours": ours, "empty": caller(f"127.0.0.1:{int(bare.stdout.readline())}")}
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for _, (name, call), _ in itertools.product(range(20), calls.items(), range(100)):
            start = time.perf_counter()
            call(request)
            seconds[name].append(time.perf_counter() - start)
    full, empty = (1000 * statistics.median(seconds[name]) for name in calls)
    print(f"{len(ids)} stored images by id: {full:.2f} ms; an empty call: {empty:.2f} ms; {full / empty:.1f}x")
    inside = statistics.median(sum(ours(request).seconds.values()) for _ in range(200))
    print(f"  of which looking up and ranking: {1000 * inside:.2f} ms")


async def http(target: Target, _: int) -> None:
    """From JPEG bytes to the parsed reply. The HTTP caller uses the standard library's base64 and json."""
    async with AsyncClient(target.grpc) as client, aiohttp.ClientSession() as session:

        async def post(query: str, images: list[bytes]) -> None:
            documents = ["data:image/jpeg;base64," + base64.b64encode(image).decode() for image in images]
            body = io.BytesIO(json.dumps({"query": query, "documents": documents}).encode())
            async with session.post(f"{target.http}/v1/rerank", data=body, raise_for_status=True) as response:
                await response.json()

        for label, query in (("trained model", KEYWORD), ("no model", "sunflower")):
            seconds: dict[Callable[..., Awaitable[object]], list[float]] = {client.rerank: [], post: []}
            for _, (call, taken) in itertools.product(range(7), seconds.items()):
                images, start = target.unseen(100), time.perf_counter()
                await call(query, images)
                taken.append(time.perf_counter() - start)
            over_grpc, over_http = (1000 * statistics.median(taken) for taken in seconds.values())
            print(
                f"100 photos, {label}: gRPC {over_grpc:.0f} ms; HTTP {over_http:.0f} ms; {over_http / over_grpc:.2f}x"
            )


async def overload(target: Target, _: int, photos: int = 25, seconds: float = 10) -> None:
    """Calls arrive at ten times the peak rate, whatever the server answers."""
    ended: list[float] = []
    refusals: list[float] = []
    checks: list[float] = []
    requests = target.unseen_requests(photos)
    async with grpc.aio.insecure_channel(target.grpc) as channel:

        async def call() -> None:
            start = time.perf_counter()
            try:
                await channel.unary_unary(RERANK)(next(requests))
                ended.append(time.perf_counter())
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
                refusals.append(time.perf_counter() - start)

        async def check_health() -> None:
            start = time.perf_counter()
            stub: Any = health_pb2_grpc.HealthStub(channel)
            assert (await stub.Check(health_pb2.HealthCheckRequest())).status == health_pb2.HealthCheckResponse.SERVING
            checks.append(time.perf_counter() - start)

        async def keep_calling(until: float) -> None:
            while time.perf_counter() < until:
                await call()

        async def measure(*callers: Awaitable[None]) -> tuple[float, float]:
            """Accepted calls a second, and the server's CPU milliseconds for each."""
            ended.clear()
            start, cpu = time.perf_counter(), await target.metric(CPU)
            await asyncio.gather(*callers)
            return len(ended) / (ended[-1] - start), 1000 * (await target.metric(CPU) - cpu) / len(ended)

        peak, peak_cpu = await measure(*(keep_calling(time.perf_counter() + seconds) for _ in range(4)))
        accepted, cpu = await measure(_at_rate(call, 10 * peak, 2 * seconds), _at_rate(check_health, 10, 2 * seconds))
    print(f"Calls of {photos} photos: {peak:.1f}/s at peak; {accepted:.1f}/s under overload; {accepted / peak:.0%}")
    print(f"  server CPU for each: {peak_cpu:.0f} ms at peak; {cpu:.0f} ms under overload; {peak_cpu / cpu:.0%}")
    for name, taken in (("refusals", refusals), ("health checks", checks)):
        print(
            f"  {len(taken)} {name}: median {1000 * statistics.median(taken):.1f} ms, most {1000 * max(taken):.0f} ms"
        )


async def _at_rate(call: Callable[[], Any], rate: float, seconds: float) -> None:
    start = time.perf_counter()
    async with asyncio.TaskGroup() as calls:
        for number in range(int(rate * seconds)):
            await asyncio.sleep(start + number / rate - time.perf_counter())
            calls.create_task(call())


async def memory(target: Target, calls: int) -> None:
    """Each call has a new query and two new pictures. One in eight runs the text model; the rest are `fast`."""
    dice, numbers, marks = random.Random(0), iter(range(1, calls + 1)), {}

    def picture() -> bytes:
        file = io.BytesIO()
        Image.frombytes("RGB", (8, 6), dice.randbytes(144)).resize((320, 240)).save(file, "JPEG")
        return file.getvalue()

    async with AsyncClient(target.grpc) as client:

        async def keep_calling() -> None:
            for number in numbers:
                await client.rerank(
                    f"thing {number}", [picture(), picture()], effort="fast" if number % 8 else "balanced"
                )
                if number % (calls // 10) == 0:
                    marks[number] = await target.metric("process_resident_memory_bytes") / 2**20

        await asyncio.gather(*(keep_calling() for _ in range(4)))
    print("Resident MiB after so many calls: " + ", ".join(f"{number:,}: {mib:.0f}" for number, mib in marks.items()))


def main() -> None:
    parts = {"by-id": by_id, "http": http, "overload": overload, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--calls", type=int, default=10_000, help="of the memory part")
    arguments = parser.parse_args()
    with served(arguments.data) as target:
        for name in arguments.only or parts:
            asyncio.run(parts[name](target, arguments.calls))


if __name__ == "__main__":
    main()
