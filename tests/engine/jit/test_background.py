import os
import subprocess
import sys
import threading

import pytest

import stream
from stream.cli import main
from stream.engine.engine import Engine
from stream.engine.jit import background

COMPILE_IN_CHILD_PROCESS = """
from functools import partial
from stream.core.distribution import compute_surprise
from stream.engine.jit.background import CompilationTarget, get_task

task = get_task(CompilationTarget("surprise", compute_surprise, partial(tuple, [0.0, 0.0, True]), ()))
task.start_lookup().result()
assert task.compiled is None
task.start_compilation().result()
print(task.child_process.returncode, task.compiled.bind((0.0, -2.302585092994046, False))())
"""


def test_child_process_fills_the_cache_for_its_parent(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path)
    command = [sys.executable, "-c", COMPILE_IN_CHILD_PROCESS]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert process.stdout == "0 1.0\n"
    assert "in the background" in process.stderr
    assert "for this machine" not in process.stderr


@pytest.mark.parametrize("is_detached", [False, True])
def test_exit_kills_the_compiler_process_unless_it_is_detached(is_detached, monkeypatch):
    monkeypatch.setattr(background, "_tasks", {})
    monkeypatch.setattr(background, "_is_exiting", threading.Event())
    jit = Engine(stream.model("bernoulli"), compile="background").jit
    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE
    ) as process:
        jit._get_task().child_process = process
        if is_detached:
            jit.detach_compiler()
        background._stop_compiling()
        assert (process.poll() is None) == is_detached


def test_compile_command_compiles_each_stream_of_a_config(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(background, "_tasks", {})
    (tmp_path / "service.toml").write_text('[streams.errors]\nmodel = "bernoulli"\nprior = "flat"\n')
    assert not Engine(stream.model("bernoulli")).jit.is_compiled
    assert main(["compile", "--config", str(tmp_path / "service.toml")]) == 0
    assert Engine(stream.model("bernoulli")).jit.is_compiled
    assert "is compiled" in capsys.readouterr().err
