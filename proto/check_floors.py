"""Make a call on the lowest gRPC and protobuf packages that we declare: `python -m bagrank.proto.check_floors`."""

import re
import subprocess
import sys
from importlib.metadata import requires

from .generate import installed_aside

SCRIPT = """
import os, google.protobuf, grpc
from bagrank.features.encoders import Encoders
from bagrank.service.client import Client
from bagrank.service.reranker import Reranker
from bagrank.service.server.app import local_server

aside = os.environ["PYTHONPATH"].split(os.pathsep)[0]
assert grpc.__file__.startswith(aside) and google.protobuf.__file__.startswith(aside)
with local_server(Reranker(None, Encoders()), text=False) as address, Client(address) as client:
    assert client.rerank("cat", [b"no image"], effort="fast").results[0].error
print(f"The client and the server work on grpcio {grpc.__version__} and protobuf {google.protobuf.__version__}.")
"""


def main() -> None:
    floors = (re.match(r"(grpcio[a-z-]*|protobuf)[<>].*?=([\d.]+)", line) for line in requires("bagrank") or ())
    with installed_aside(*(f"{floor[1]}=={floor[2]}" for floor in floors if floor)) as environment:
        subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)


if __name__ == "__main__":
    main()
