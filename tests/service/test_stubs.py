import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from bagrank.proto.generate import HERE, generate


def test_the_stubs_match_the_proto(tmp_path):
    generate(tmp_path)
    fresh = {file.name: file.read_text() for file in (tmp_path / "v1").iterdir()}
    committed = {file.name: file.read_text() for file in (HERE / "v1").glob("*_pb2*")}
    assert len(fresh) == 4
    assert committed == fresh, "run `python -m bagrank.proto.generate`"


def test_the_declared_floors_reach_the_versions_that_the_stubs_demand():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"])
    floors = {
        one.name: Version(bound.version) for one in requirements for bound in one.specifier if bound.operator == ">="
    }
    grpcio = re.search(r"GRPC_GENERATED_VERSION = '(.+)'", (HERE / "v1/reranker_pb2_grpc.py").read_text())[1]
    protobuf = re.search(r"Protobuf Python Version: (.+)", (HERE / "v1/reranker_pb2.py").read_text())[1]
    assert floors["grpcio"] >= Version(grpcio)
    assert floors["protobuf"] >= Version(protobuf)


def test_the_client_imports_from_another_folder_and_stays_light(tmp_path):
    script = "import sys, bagrank.service.client; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    modules = done.stdout.split()
    assert "bagrank.proto.v1.reranker_pb2_grpc" in modules
    assert not {"numpy", "PIL", "aiohttp", "lmdb", "openvino", "bagrank.corpus", "bagrank.features"} & set(modules)
