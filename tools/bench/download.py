"""Download, check and store JPEGs over loopback, beside img2dataset.

    python -m bagrank.tools.bench.download --data DATA --peer PEER_VENV/bin/img2dataset

Both run as commands, start-up included. The peer neither resizes nor re-encodes, and gets its best of several settings.
"""

import asyncio
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from aiohttp import web

from ..cli.common import print_table

DELAY = 0.1
CONNECTIONS = 256
PEER_THREADS = (64, 128, 256)


def distinct_jpegs(data: Path, count: int) -> list[bytes]:
    """Spread evenly over the folder, so that large and small files are mixed as they are there."""
    files = (path.read_bytes() for path in sorted(data.rglob("*.jpg")))
    jpegs = list(dict.fromkeys(file for file in files if file.startswith(b"\xff\xd8")))
    if len(jpegs) < count:
        raise typer.BadParameter(f"{data} has only {len(jpegs)} distinct JPEGs. Lower --count.")
    return [jpegs[index * len(jpegs) // count] for index in range(count)]


async def timed(command: Sequence[object], environment: Mapping[str, str]) -> tuple[float, bytes]:
    start = time.perf_counter()
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=pipe, stderr=pipe, env=os.environ | dict(environment)
    )
    output, errors = await process.communicate()
    if process.returncode:
        raise RuntimeError(errors.decode())
    return time.perf_counter() - start, output


async def run_ours(urls: Path, output: Path) -> tuple[float, int]:
    command = [Path(sys.executable).with_name("bagrank"), "import", "bench", urls, "--store", output, "--json"]
    command += ["--allow-host", "127.0.0.1", "--max-side", 100_000]
    lifted = {"BAGRANK_CONNECTIONS": str(CONNECTIONS), "BAGRANK_HOST_CONNECTIONS": str(CONNECTIONS)}
    seconds, printed = await timed(command, lifted)
    tally = json.loads(printed)["tally"]
    return seconds, tally["stored"] + tally["duplicates"]


async def run_peer(peer: Path, urls: Path, output: Path, count: int, threads: int, check: bool) -> tuple[float, int]:
    cores = os.cpu_count() or 1
    command = [peer, urls, f"--output_folder={output}", "--output_format=webdataset", "--resize_mode=no"]
    command += [f"--processes_count={cores}", f"--thread_count={threads}", "--extract_exif=False"]
    command += [f"--number_sample_per_shard={-(-count // cores)}"]
    command += ["--skip_reencode=True" if check else "--disable_all_reencoding=True"]
    seconds, _ = await timed(command, {"NO_ALBUMENTATIONS_UPDATE": "1"})
    return seconds, sum(json.loads(path.read_text())["successes"] for path in output.glob("*_stats.json"))  # noqa: ASYNC240


async def measure(jpegs: list[bytes], peer: Path, runs: int, scratch: Path) -> dict[str, list[tuple[float, int]]]:
    async def serve(request: web.BaseRequest) -> web.Response:
        await asyncio.sleep(DELAY)
        name = request.path.strip("/").removesuffix(".jpg")
        return (
            web.Response(body=jpegs[int(name)], content_type="image/jpeg")
            if name.isdigit()
            else web.Response(status=404)
        )

    runner = web.ServerRunner(web.Server(serve, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    urls, output = scratch / "urls.txt", scratch / "output"
    urls.write_text("".join(f"http://127.0.0.1:{runner.addresses[0][1]}/{index}.jpg\n" for index in range(len(jpegs))))
    results: dict[str, list[tuple[float, int]]] = {}
    for _ in range(runs):
        results.setdefault("bagrank import", []).append(await run_ours(urls, output))
        for check in (True, False):
            for threads in PEER_THREADS:
                shutil.rmtree(output)
                name = f"img2dataset, {threads} threads a core, {'decoding' if check else 'no check'}"
                results.setdefault(name, []).append(await run_peer(peer, urls, output, len(jpegs), threads, check))
        shutil.rmtree(output)
    await runner.cleanup()
    return results


def main(
    data: Annotated[Path, typer.Option(help="A folder with JPEGs below it.")],
    peer: Annotated[Path, typer.Option(help="The img2dataset command, in an environment of its own.")],
    count: int = 2000,
    runs: int = 3,
) -> None:
    jpegs = distinct_jpegs(data, count)
    with tempfile.TemporaryDirectory() as scratch:
        results = asyncio.run(measure(jpegs, peer, runs, Path(scratch)))
    medians = {name: statistics.median(seconds for seconds, _ in times) for name, times in results.items()}
    ours = medians["bagrank import"]
    rows = [
        (
            name,
            min(done for _, done in results[name]),
            f"{seconds:.2f}",
            f"{count / seconds:.0f}",
            f"{seconds / ours:.2f}x",
        )
        for name, seconds in medians.items()
    ]
    title = f"{count} JPEGs, {sum(map(len, jpegs)) / 1e6:.0f} MB, {DELAY * 1000:.0f} ms delay, median of {runs}"
    print_table(("command", "images", "seconds", "images/s", "time over ours"), rows, title)


if __name__ == "__main__":
    typer.run(main)
