import json
import re
import socket
from contextlib import ExitStack

import pytest

from pipeproof.core.errors import InputError
from pipeproof.processes.children import Children
from pipeproof.run.engine.pool import is_speaker, open_pool
from pipeproof.run.workers import PRELOAD
from tests.run.engine.by_name import drive_as_rank
from tests.run.engine.processes import python

DRIVER = "tests.run.engine.driver"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def torchrun(nodes, *command, **environment):
    """Two ranks. Gives each node's exit status, output and errors."""
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}", f"--nnodes={nodes}"]
    launcher += [f"--nproc-per-node={2 // nodes}"]
    with ExitStack() as stack:
        runs = [
            stack.enter_context(
                python(*launcher, f"--node-rank={node}", "-m", *command, **LOOPBACK, **environment)
            )
            for node in range(nodes)
        ]
        outputs = [run.communicate() for run in runs]
        return [(run.returncode, *output) for run, output in zip(runs, outputs, strict=True)]


def statuses_of_ranks(errors):
    return [int(status) for status in re.findall(r"exitcode\s*: (-?\d+) \(pid", errors)]


def test_a_fault_is_printed_once_and_is_the_status_of_every_rank():
    subject = "tests/data/programs/crossed-sends.json"
    [(_, output, errors)] = torchrun(1, "pipeproof", "run", subject, "--json")
    assert [fault["kind"] for fault in json.loads(output)["faults"]] == ["deadlock"]
    assert statuses_of_ranks(errors) == [1, 1]


def test_two_nodes():
    subject = "tests/data/programs/flag-sync-ordered.json"
    first, second = torchrun(2, "pipeproof", "run", subject, "--json")
    assert (first[0], json.loads(first[1])["verdict"]) == (0, "ok")
    assert second[:2] == (0, "")


@pytest.mark.parametrize(
    ("job", "seconds", "message"),
    [
        ("divide_by_zero", "60", "rank 1 raised ZeroDivisionError"),
        ("sleep", "1", "the run stalled"),
    ],
)
def test_a_failure_on_one_rank_ends_all(tmp_path, job, seconds, message):
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    variables |= {**LOOPBACK, "PIPEPROOF_STALL_SECONDS": seconds}
    endings = []
    with (tmp_path / "output").open("w") as output, Children() as ranks:
        for rank in "01":
            own = variables | {"RANK": rank, "LOCAL_RANK": rank}
            ranks.start(PRELOAD, output=output.fileno()).ask(drive_as_rank, job, own)
        while len(endings) < 2:
            endings += [str(heard.content)] if (heard := ranks.hear()) else []
    assert f"error: {message}" in (tmp_path / "output").read_text()
    assert endings == ["exited with status 3"] * 2


def test_the_death_of_a_rank_on_another_node_is_noticed():
    (_, output, errors), _ = torchrun(2, DRIVER, "signal_itself")
    assert "error: rank 0 lost its connection to another rank" in output
    assert statuses_of_ranks(errors) == [3]


def test_too_few_processes_are_refused(monkeypatch):
    place = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    for name, value in place.items():
        monkeypatch.setenv(name, value)
    assert not is_speaker()
    with pytest.raises(InputError, match="needs 4 processes, and torchrun started 2"), open_pool(4):
        pass
