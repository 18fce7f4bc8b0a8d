"""Two processes on loopback, as torchrun and JAX start them. This file is also their script."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastbatch as fb

pytestmark = pytest.mark.frameworks

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
EVERY_ROW = list(range(18))


def new_loader(**ranks):
    def fetch(rows):
        return np.ones((len(rows), 1), "float32"), np.asarray(rows, "float32")[:, None]

    return fb.Loader(fetch, fb.BatchSampler(fb.group, 18, batch_size=2, **ranks))


def rows_of(batches):
    return [np.ravel(rows).astype(int).tolist() for _, rows in batches]


def under_torchrun():
    import torch.distributed

    loader = new_loader()
    next(iter(loader))
    with pytest.raises(ValueError, match=r"WORLD_SIZE is 2, .* rank=0, world_size=1"):
        list(loader)
    assert len(list(new_loader(rank=0, world_size=1))) == 9
    torch.distributed.init_process_group("gloo")
    Path(f"{os.environ['RANK']}.json").write_text(json.dumps({"loader": rows_of(loader)}))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def under_jax(rank, address):
    import jax

    loader = new_loader()
    next(iter(loader))  # which must not start JAX's backend
    jax.distributed.initialize(
        address,
        2,
        int(rank),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    import keras

    from fastbatch.integrations.keras import py_dataset, tf_dataset

    seen = {"loader": rows_of(loader)}
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    for name, ranks in {"keras": {}, "given": {"rank": int(rank), "world_size": 2}}.items():
        loader, fetched = new_loader(**ranks), seen.setdefault(name, [])
        fetch = loader.fetch
        loader.fetch = lambda rows, fetch=fetch, log=fetched: log.append(rows) or fetch(rows)
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_, log=fetched: log.clear())
        model.fit(py_dataset(loader), verbose=0, callbacks=[begin])
    with pytest.raises(ValueError, match="auto_shard_dataset=False"):
        tf_dataset(new_loader())
    weights = [np.asarray(weight.value.addressable_data(0)).tolist() for weight in model.weights]
    Path(f"{rank}.json").write_text(json.dumps(seen))
    Path(f"{rank}.weights").write_text(str(weights))


def run(commands, folder, **variables):
    """Runs Python with each list of arguments, and checks the batches that the two ranks saved."""
    root = str(Path(fb.__file__).parents[1])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "PYTHONPATH": root} | variables
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(
                subprocess.Popen([sys.executable, *command], cwd=folder, env=environment)
            )
            stack.callback(processes[-1].terminate)
        assert [process.wait(180) for process in processes] == [0] * len(commands)
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))
    for name in first:
        assert len(first[name]) == len(second[name]) == 5, name
        assert sorted(np.concatenate(first[name] + second[name])) == EVERY_ROW, name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_under_torchrun_a_pass_needs_the_process_group(tmp_path):
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    run([["-m", "torch.distributed.run", *options, __file__, "under_torchrun"]], tmp_path)


def test_two_jax_processes_share_the_rows_also_under_keras(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    commands = [[__file__, "under_jax", rank, address] for rank in "01"]
    run(commands, tmp_path, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    assert (tmp_path / "0.weights").read_text() == (tmp_path / "1.weights").read_text()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
