"""Remake the stubs from the .proto files, with the tools of the `dev` extra: `python -m bagrank.proto.generate`."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
_TYPINGS = ("mypy", "mypy_grpc")


def generate(destination: Path) -> None:
    """Write `v1/*_pb2*` under `destination`. Mapping this folder to its installed name gives them the right imports."""
    scripts = sysconfig.get_path("scripts")
    plugins = [f"--plugin=protoc-gen-{name}={shutil.which(f'protoc-gen-{name}', path=scripts)}" for name in _TYPINGS]
    sources = [f"bagrank/proto/v1/{file.name}" for file in sorted((HERE / "v1").glob("*.proto"))]
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--{name}_out={scratch}" for name in ("python", "grpc_python", *_TYPINGS)]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-Ibagrank/proto={HERE}"]
        subprocess.run([*protoc, *plugins, *outputs, *sources], check=True)
        shutil.copytree(Path(scratch, "bagrank/proto/v1"), destination / "v1", dirs_exist_ok=True)


if __name__ == "__main__":
    generate(HERE)
