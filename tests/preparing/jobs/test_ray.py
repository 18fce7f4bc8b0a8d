import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import fastbatch as fb

pytestmark = pytest.mark.frameworks


@pytest.fixture
def loopback_settings():
    """Settings that keep a Ray instance on loopback.

    Without a cluster config in HOME, Ray asks the clouds' metadata addresses where it runs, even
    with usage statistics off. Without cluster mode, it does not probe for an outside address.
    """
    # Not under tmp_path: the path of a Unix socket must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_agent_register_timeout_ms": "300000",  # for a busy machine
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_gcs_server_port_wait_time_s": "300",
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",  # its API server starts in any case
            "PYTHONPATH": os.pathsep.join(map(str, _import_roots())),
        }


def _import_roots():
    return Path(fb.__file__).parent.parent, Path(__file__).parents[3]


def _network_namespace():
    """The command that runs another with no network but loopback, where that is allowed."""
    for command in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and not subprocess.run([*command, "true"]).returncode:
            return command
    return []


def test_ray_gives_the_local_bytes_though_a_worker_dies(tmp_path, loopback_settings):
    isolate = _network_namespace()
    command = [*isolate, sys.executable, "-m", "tests.preparing.jobs.ray_cluster", tmp_path]
    command += ["--isolated"] if isolate else []
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    # Ray gives its node a fixed 30 s to start, which a busy machine can miss. Only that is retried.
    for _ in range(3):
        result = subprocess.run(
            command, env=inherited | loopback_settings, cwd=tmp_path, capture_output=True, text=True
        )
        if "started" in result.stdout.splitlines() or "timed out" not in result.stderr.lower():
            break
    assert result.returncode == 0, result.stderr
    assert "all checks passed" in result.stdout


def test_an_address_that_would_start_a_cluster_is_refused(tmp_path, monkeypatch):
    import ray

    monkeypatch.setattr(ray, "init", lambda **options: pytest.fail("ray.init was called"))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    (tmp_path / "a.txt").write_text("a")
    with pytest.raises(ConnectionError, match="never starts one"):
        fb.prepare(tmp_path / "a.txt", tmp_path / "out", executor="ray")
