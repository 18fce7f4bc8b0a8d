"""Runs scripts in new processes that have the frameworks imported already.

The imports take far longer than the scripts do, so one server makes them and forks for each script.
Keras is left to the script, since it chooses its backend on import.
"""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path

_PRELOADED = [
    "transformers.trainer",
    "transformers.models.llama.modeling_llama",
    "lightning",
    "tensorflow",
    "jax",
]


def start(script, *arguments, folder=None, log=None, **variables):
    """Starts `python script arguments` in `folder`, with more environment `variables`.

    Its output goes to the file `log`, if there is one.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    command = [str(part) for part in (script, *arguments)]
    process = context.Process(target=_run, args=(command, folder, log, os.environ | variables))
    process.start()
    return process


def run(script, *arguments, folder, **variables):
    """What the script printed. It must succeed."""
    log = folder / "output.log"
    process = start(script, *arguments, folder=folder, log=log, **variables)
    try:
        process.join()
    finally:
        process.kill()
    assert process.exitcode == 0, log.read_text()
    return log.read_text()


def _run(command, folder, log, environment):
    multiprocessing.set_start_method(None, force=True)  # the platform's own, as in a new process
    os.environ.clear()
    os.environ.update(environment)
    if log is not None:
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
    if folder is not None:
        os.chdir(folder)
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).parent))
    runpy.run_path(command[0], run_name="__main__")
