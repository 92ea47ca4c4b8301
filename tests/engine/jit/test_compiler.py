import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.jit import compiler
from stream.families.bernoulli import BernoulliModel
from tests.support import REPLAY_DATA

FORMULA = """
from stream import Frozen

STEP = {step}

def move(x):
    return x {sign} STEP

class Point(Frozen):
    x: float

    def next(self):
        return Point(move(self.x))
"""

PROGRAM = """
from formula import Point
from tests.engine.jit.lazy_compilation import compile_lazily

def walk(point):
    return point.next().x

print(compile_lazily(walk)(Point(10.0)))
"""

LAZY_IMPORT_PROGRAM = """
lazy from formula import move
from stream import Frozen
from tests.engine.jit.lazy_compilation import compile_lazily

class Walker(Frozen):
    note: OnlyForTypeCheckers
    x: float

def walk(walker):
    return move(walker.x)

print(compile_lazily(walk)(Walker(0.0, 10.0)))
"""


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-B", *arguments], capture_output=True, text=True, check=True, **options
    )


@pytest.fixture
def run_program(tmp_path):
    """Run a program with a private cache. Returns its result, and whether it reported compiling."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")

    def run(program=PROGRAM, step=1.0, sign="+"):
        (tmp_path / "program.py").write_text(program)
        (tmp_path / "formula.py").write_text(FORMULA.format(step=step, sign=sign))
        process = run_python("program.py", cwd=tmp_path, env=environment)
        return float(process.stdout), "compiling" in process.stderr

    return run


def test_cache_is_reused_until_reachable_code_changes(run_program):
    assert run_program() == (11.0, True)
    assert run_program() == (11.0, False)
    assert run_program(sign="-") == (9.0, True)
    assert run_program(step=2.0, sign="-") == (8.0, True)


def test_cache_with_empty_or_truncated_files_is_rebuilt(run_program, tmp_path):
    run_program()
    for pattern, kept_share in [("*.nbi", 0.0), ("*.nbc", 0.5)]:
        paths = list(tmp_path.rglob(pattern))
        assert paths
        for path in paths:
            os.truncate(path, int(path.stat().st_size * kept_share))
        assert run_program() == (11.0, True)
    assert run_program() == (11.0, False)


def test_compiler_resolves_lazy_imports_and_tolerates_undefined_annotations(run_program):
    assert run_program(LAZY_IMPORT_PROGRAM) == (11.0, True)


def test_replay_of_a_small_file_imports_no_heavy_library():
    program = (
        "import sys; from stream.cli import main;"
        f"main(['replay', {str(REPLAY_DATA / 'nile.csv')!r}, '--value', 'volume', '--final']);"
        "print([name for name in ('numba', 'scipy.stats', 'pandas', 'pydantic') if name in sys.modules])"
    )
    assert run_python("-c", program).stdout.splitlines()[-1] == "[]"


class UncompilableModel(BernoulliModel):
    def accepts(self, event):
        return f"{event.value:.0f}" in {"0": "no", "1": "yes"}


def test_engine_interprets_a_family_that_does_not_compile(caplog):
    events = pl.DataFrame({"value": [1.0, 0.0, 1.0]})
    records = Engine(UncompilableModel(), compile=True).process_batch(events).records
    assert records.equals(stream.replay(events, "bernoulli"))
    assert "runs in Python" in caplog.text


@pytest.mark.parametrize("name", ["multinomial", "multivariate-normal", "regression"])
def test_flatten_value_gives_one_type_for_every_dimension(name):
    store = Engine(stream.model(name)).store
    unbound_type = compiler.flatten_value(store.processor)[1]
    store.bind_dimensions(stream.Event(np.zeros(3), features=np.zeros(3)))
    assert store.bound_model != store.declared_model
    assert compiler.flatten_value(store.processor)[1] == unbound_type
