"""Runs `prepare` on a Ray instance of its own. `test_ray.py` starts this, with its settings."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import fastbatch as fb
from tests.preparing.preparing import files_of, jsonl, sentences

NODE_OPTIONS = {
    "resources": {"TPU": 0},  # on finding a TPU, Ray would ask the metadata server about it
    "include_dashboard": False,
    "object_store_memory": 100 << 20,
}


def check_settings():
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


def start_head(**options):
    """Starts a head node, connects this process to it, and returns the cluster's address."""
    check_settings()
    import ray

    return ray.init(address="local", **NODE_OPTIONS, **options).address_info["gcs_address"]


def raise_loopback():
    """As `ip link set lo up`, which a new network namespace needs."""
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def dying_once(marker):
    driver = os.getpid()

    def tokenize(texts):
        if os.getpid() != driver and texts[0].startswith("row 5") and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [list(text.encode()) for text in texts]

    return tokenize


def failing_in_workers():
    driver = os.getpid()
    return lambda texts: [[1 // (os.getpid() == driver)] for _ in texts]


def check_cluster(folder, address):
    inputs = [folder / "a.jsonl", folder / "b.csv"]
    inputs[0].write_bytes(jsonl(sentences(1000)))
    inputs[1].write_text("\n".join(["text", *sentences(200)]))
    options = {"tokenizer": dying_once(folder / "died"), "shard_bytes": 5000, "eos": 300}
    fb.prepare(inputs, folder / "local", **options)
    assert not (folder / "died").exists()
    fb.prepare(inputs, folder / "ray", executor="ray", **options)
    assert (folder / "died").exists()
    assert files_of(folder / "ray") == files_of(folder / "local")

    with pytest.raises(ZeroDivisionError):
        fb.prepare(inputs, folder / "failed", executor="ray", tokenizer=failing_in_workers())
    (folder / "bad.jsonl").write_bytes(jsonl(sentences(500)) + b"{\n")
    with pytest.raises(ValueError, match=r"^\S+bad\.jsonl, line 501: "):
        fb.prepare(folder / "bad.jsonl", folder / "bad", executor="ray", shard_bytes=5000)

    # A process that has not called ray.init joins the cluster by itself.
    join = "import sys, fastbatch; fastbatch.prepare(sys.argv[1], sys.argv[2], executor='ray')"
    command = [sys.executable, "-c", join, inputs[0], folder / "joined"]
    subprocess.run(command, env={**os.environ, "RAY_ADDRESS": address}, check=True)
    fb.prepare(inputs[0], folder / "alone")
    assert files_of(folder / "joined") == files_of(folder / "alone")


def main(folder):
    check_settings()
    if "--isolated" in sys.argv:
        raise_loopback()
    import ray

    (folder / "one.txt").write_text("one")
    # Ray also looks among the machine's processes, where it could find a developer's own cluster.
    no_clusters = mock.patch("ray._private.services.find_gcs_addresses", return_value=set())
    with no_clusters, pytest.raises(ConnectionError, match="never starts one"):
        fb.prepare(folder / "one.txt", folder / "none", executor="ray")
    assert not ray.is_initialized() and not (folder / "none").exists()

    address = start_head(num_cpus=2)
    print("started", flush=True)
    try:
        check_cluster(folder, address)
    finally:
        ray.shutdown()
    print("all checks passed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
