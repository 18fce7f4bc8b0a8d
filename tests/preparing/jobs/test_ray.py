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
def ray_settings():
    """Settings that keep Ray from asking any address but those of its own nodes.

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


def _run_checks(command, folder, settings, timeout=None):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    options = {"env": inherited | settings, "cwd": folder, "timeout": timeout}
    # Ray gives its node a fixed 30 s to start, which a busy machine can miss. Only that is retried.
    for _ in range(3):
        result = subprocess.run(command, capture_output=True, text=True, **options)
        if "started" in result.stdout.splitlines() or "timed out" not in result.stderr.lower():
            break
    assert result.returncode == 0, result.stderr
    assert "all checks passed" in result.stdout


def test_ray_gives_the_local_bytes_though_a_worker_dies(tmp_path, ray_settings):
    isolate = _network_namespace()
    command = [*isolate, sys.executable, "-m", "tests.preparing.jobs.ray_cluster", tmp_path]
    command += ["--isolated"] if isolate else []
    _run_checks(command, tmp_path, ray_settings)


def test_two_nodes_give_the_local_bytes_though_one_is_killed(tmp_path, ray_settings):
    from tests.preparing.jobs.ray_nodes import NEW_HOST, TIME_LIMIT

    if not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("needs the commands ip (iproute2) and unshare (util-linux)")
    trial = [*NEW_HOST, "ip", "link", "add", "type", "veth"]
    if (refused := subprocess.run(trial, capture_output=True, text=True)).returncode:
        pytest.skip(f"needs root, for namespaces and a veth pair: {refused.stderr.strip()}")
    command = [*NEW_HOST, sys.executable, "-m", "tests.preparing.jobs.ray_nodes", tmp_path]
    _run_checks(command, tmp_path, ray_settings | {"HF_HUB_OFFLINE": "1"}, TIME_LIMIT + 10)


def test_an_address_that_would_start_a_cluster_is_refused(tmp_path, monkeypatch):
    import ray

    monkeypatch.setattr(ray, "init", lambda **options: pytest.fail("ray.init was called"))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    (tmp_path / "a.txt").write_text("a")
    with pytest.raises(ConnectionError, match="never starts one"):
        fb.prepare(tmp_path / "a.txt", tmp_path / "out", executor="ray")
