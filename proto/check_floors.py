"""Import the stubs on the lowest grpcio and protobuf that we declare: `python -m bagrank.proto.check_floors`."""

import re
import subprocess
import sys
import tempfile
from importlib.metadata import requires

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import google.protobuf, grpc, bagrank.service.client
assert grpc.__file__.startswith(sys.argv[1]) and google.protobuf.__file__.startswith(sys.argv[1])
print(f"The stubs import on grpcio {grpc.__version__} and protobuf {google.protobuf.__version__}.")
"""


def main() -> None:
    floors = (re.match(r"(grpcio|protobuf)[<>].*?=([\d.]+)", line) for line in requires("bagrank") or ())
    pins = [f"{floor[1]}=={floor[2]}" for floor in floors if floor]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, *pins], check=True)
        subprocess.run([sys.executable, "-c", SCRIPT, folder], check=True)


if __name__ == "__main__":
    main()
