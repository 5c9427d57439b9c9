import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The evaluation photos, which are not part of the repository."""
    folder = Path(os.environ.get("BAGRANK_TEST_DATA", SHARED / "data"))
    if not folder.is_dir():
        pytest.skip("the evaluation data is absent; BAGRANK_TEST_DATA names its folder")
    return folder


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """No test sees the user's store or settings."""
    monkeypatch.setenv("BAGRANK_STORE", str(tmp_path / "store"))
    monkeypatch.delenv("BAGRANK_CONFIG", raising=False)
    return tmp_path / "store"


@pytest.fixture(scope="session")
def bagrank():
    """Run the installed command. With `--json`, the result has the parsed output as `.json`."""

    def run(*arguments, check=True, env=None, cwd=None):
        command = [Path(sys.executable).with_name("bagrank"), *map(str, arguments)]
        environment = os.environ | (env or {})
        done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=600)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stderr
        done.json = json.loads(done.stdout) if "--json" in command and done.stdout else None
        return done

    return run


@pytest.fixture(scope="session")
def encoders():
    from bagrank.features.encoders import Encoders

    return Encoders()
