"""Runs `prepare` on two Ray nodes, in network namespaces that are joined only to each other.

`test_ray.py` starts this in the first namespace, where it is the driver and the head node. It
starts itself again in the second, as the other node.
"""

import faulthandler
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from unittest import mock

import fastbatch as fb
from fastbatch.preparing.jobs import schedule
from tests.preparing.chats.chatting import TEMPLATE, chat, tool_chat
from tests.preparing.jobs.ray_cluster import NODE_OPTIONS, check_settings, start_head
from tests.preparing.preparing import files_of, jsonl, sentences
from tests.preparing.tokenizers.families import define

# Runs a command with its own network and process table. Killing it ends all that the command
# started, and the namespaces go with their last process.
NEW_HOST = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
TIME_LIMIT = 180  # seconds, for a busy machine
HEAD, OTHER = "192.0.2.1", "192.0.2.2"  # from the range that is reserved for examples
LINK = "192.0.2.0/30"


def ip(arguments):
    command = ["ip", *arguments.split()]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def routes():
    return json.loads(ip("-json route show table all") or "[]")


def join_link(device, address):
    """Brings up this namespace's end of the veth pair, and checks that no route leads further."""
    assert os.getpid() == 1 and not routes(), "this must start in new namespaces"
    ip(f"address add {address}/30 dev {device}")
    ip(f"link set {device} up")
    ip("link set lo up")
    nearby = [ip_network(each) for each in (LINK, "127.0.0.0/8", "::1", "fe80::/64", "ff00::/8")]
    for route in routes():
        assert route["dev"] in ("lo", device) and "gateway" not in route, route
        target = ip_network(route["dst"])  # refuses "default"
        assert any(n.version == target.version and target.subnet_of(n) for n in nearby), route


def wait_until(condition):
    deadline = time.monotonic() + TIME_LIMIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def watched(log, stall):
    """A stand-in for the function that Ray runs, which logs each task in a file for its node.

    It makes the nodes wait for each other, so that the quicker one cannot take all the tasks. With
    `stall`, the other node's second task stops in the middle of storing its shard.
    """
    log.mkdir()

    def stop_here(descriptor):
        (log / "stalled").touch()
        time.sleep(TIME_LIMIT)

    def call(function, attempt, task):
        import ray

        node = ray.util.get_node_ip_address()
        is_first = not (log / node).exists()
        (log / node).touch()
        if node == HEAD:
            wait_until((log / ("stalled" if stall else OTHER)).exists)
        else:
            wait_until((log / HEAD).exists)
            if stall and not is_first:
                (log / "lost").write_text(task.name)
                os.fsync = stop_here
        notes = function(attempt, task)
        with (log / node).open("a") as file:
            print(task.name, file=file)
        return notes

    return mock.patch.object(schedule, "_call", call)


def finished_tasks(log, node):
    return (log / node).read_text().split()


def write_inputs(folder):
    (folder / "tokenizer.json").write_text(json.dumps(define()))
    (folder / "template.jinja").write_text(TEMPLATE)
    (folder / "a.jsonl").write_bytes(jsonl(sentences(1000)))
    (folder / "b.csv").write_text("\n".join(["text", *sentences(200)]))
    chats = (tool_chat() if n % 7 == 0 else chat(f"Q{n}", f"A{n}") for n in range(400))
    (folder / "chats.jsonl").write_text("\n".join(json.dumps({"messages": c}) for c in chats))


def check_nodes(folder, other):
    write_inputs(folder)
    prepare = partial(fb.prepare, tokenizer=folder / "tokenizer.json", shard_bytes=5000)

    texts = partial(prepare, [folder / "a.jsonl", folder / "b.csv"], eos="</s>")
    log = folder / "text log"
    with watched(log, stall=False):
        assert len(texts(folder / "texts", executor="ray").rows) == 1200
    assert finished_tasks(log, HEAD) and finished_tasks(log, OTHER)
    texts(folder / "local texts")
    assert files_of(folder / "texts") == files_of(folder / "local texts")

    options = {"chat": "messages", "chat_template": folder / "template.jinja"}
    chats = partial(prepare, folder / "chats.jsonl", **options)
    log = folder / "chat log"
    with watched(log, stall=True), ThreadPoolExecutor(1) as thread:
        job = thread.submit(chats, folder / "chats", executor="ray")
        wait_until(lambda: (log / "stalled").exists() or job.done())
        other.kill()
        assert len(job.result().columns["loss_mask"]) == 400
    assert len(finished_tasks(log, OTHER)) == 1
    assert (log / "lost").read_text() in finished_tasks(log, HEAD)
    chats(folder / "local chats")
    assert files_of(folder / "chats") == files_of(folder / "local chats")


def living_nodes():
    import ray

    return {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}


def run_head(folder):
    faulthandler.dump_traceback_later(TIME_LIMIT, exit=True)
    command = [*NEW_HOST, sys.executable, "-m", __spec__.name, "--other"]
    other = subprocess.Popen(command, stdin=subprocess.PIPE, text=True)
    network = Path(f"/proc/{other.pid}/ns/net")
    wait_until(lambda: not network.samefile("/proc/self/ns/net"))
    # Held until this process ends. Else the veth pair, and the head's address with it, would
    # vanish when the other node is killed.
    os.open(network, os.O_RDONLY)
    ip(f"link add name to-other type veth peer name to-head netns {other.pid}")
    join_link("to-other", HEAD)

    # With Ray's defaults, a dead node is noticed after a quarter of a minute.
    health = {"health_check_period_ms": 500}
    address = start_head(num_cpus=1, _node_ip_address=HEAD, _system_config=health)
    print(address, file=other.stdin, flush=True)
    wait_until(lambda: living_nodes() == {HEAD, OTHER} or other.poll() is not None)
    assert other.poll() is None
    print("started", flush=True)
    check_nodes(folder, other)
    wait_until(lambda: living_nodes() == {HEAD})
    print("all checks passed", flush=True)


def run_other():
    """Makes the node as `ray.cluster_utils` does, since `ray start` needs cluster mode."""
    address = input()
    join_link("to-head", OTHER)
    check_settings()
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    options = RayParams(gcs_address=address, node_ip_address=OTHER, num_cpus=1, **NODE_OPTIONS)
    Node(options, head=False)
    time.sleep(TIME_LIMIT)


if __name__ == "__main__":
    if sys.argv[1] == "--other":
        run_other()
    else:
        run_head(Path(sys.argv[1]))
