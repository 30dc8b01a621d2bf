"""The compiler layer, and that its cache and threads can be trusted."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import schuss
from schuss.elementwise import exp, log, log1p
from schuss.jit import kernel

FIT = """
import numpy as np, schuss
X = np.random.default_rng(0).normal(size=(60_000, 10))
def fit(_=None):
    return schuss.GDRegressor(n_jobs=2).fit(X, X[:, 0] * 3).coef_[0].round(9).item()
"""
STEP = """
import numpy as np, schuss
x = np.zeros(10**6)
schuss.Optimizer(x, rule="gd", learning_rate=1.0).step(np.ones_like(x))
print(x[0])
"""


def start(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env={**os.environ, **environment}, stdout=subprocess.PIPE, text=True)


def output(process):
    text = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return text.strip()


@kernel
def _elementary(x, results):
    for i in range(len(x)):
        results[0, i], results[1, i], results[2, i] = exp(x[i]), log(abs(x[i])), log1p(abs(x[i]) / 710)


def test_compiled_exp_and_log_match_numpy():
    rng = np.random.default_rng(0)
    x = rng.uniform(-700, 709, 10**5) * rng.random(10**5) ** 12
    _elementary(x, results := np.empty((3, len(x))))
    np.testing.assert_allclose(results, [np.exp(x), np.log(abs(x)), np.log1p(abs(x) / 710)], rtol=9e-16)
    _elementary(np.array([-np.inf, -800, 800, np.inf, np.nan]), results := np.empty((3, 5)))
    np.testing.assert_equal(results[0], [0, 0, np.inf, np.inf, np.nan])


def test_import_loads_nothing_heavy():
    code = (
        "import sys, schuss; print({'numpy', 'scipy', 'numba', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert output(start(code)) == "set()"


def test_two_processes_share_an_empty_cache_and_a_third_compiles_nothing(tmp_path):
    racing = [start(FIT + "print(fit())", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert list(map(output, racing)) == ["3.0", "3.0"]
    counted = (
        FIT
        + """
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    print(fit(), len(compiled.buffer))
"""
    )
    assert output(start(counted, NUMBA_CACHE_DIR=str(tmp_path))) == "3.0 0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fits_from_threads_and_after_a_fork():
    code = (
        FIT
        + """
import concurrent.futures, multiprocessing
with concurrent.futures.ThreadPoolExecutor(4) as threads:
    print(set(threads.map(fit, range(8))))
with multiprocessing.get_context("fork").Pool(2) as children:
    print(set(children.map(fit, range(4))))
"""
    )
    assert output(start(code)).split() == ["{3.0}", "{3.0}"]


@pytest.fixture
def install(tmp_path):
    shutil.copytree(
        Path(schuss.__file__).parent, tmp_path / "schuss", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


def test_an_edited_rule_does_not_run_stale_code(install):
    assert output(start(STEP, PYTHONPATH=str(install))) == "-1.0"
    rules = install / "schuss" / "rules.py"
    rules.write_text(
        rules.read_text().replace("return -rate * gradient, memory", "return -2 * rate * gradient, memory")
    )
    assert output(start(STEP, PYTHONPATH=str(install))) == "-2.0"


def test_nowhere_to_write_a_cache(install):
    # A file where each folder should be stops even root, which permissions do not.
    for package in install.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    nowhere = {
        name: os.path.join(os.devnull, "none") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    }
    assert output(start(STEP, PYTHONPATH=str(install), **nowhere)) == "-1.0"


COMPILES = f"""
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    exec({STEP!r})
print(bool(compiled.buffer))
"""


def test_a_damaged_cache_is_rebuilt(tmp_path):
    def run():
        return output(start(COMPILES, NUMBA_CACHE_DIR=str(tmp_path))).split()

    assert run() == ["-1.0", "True"]
    for number, entry in enumerate(tmp_path.rglob("*.nbc")):
        content = entry.read_bytes()
        entry.write_bytes(content[:100] if number else content[:512] + bytes(1024) + content[1536:])
    assert [run(), run()] == [["-1.0", "True"], ["-1.0", "False"]]


def test_each_kind_of_cpu_has_its_own_entries(tmp_path):
    assert output(start(STEP, NUMBA_CACHE_DIR=str(tmp_path))) == "-1.0"
    own = {entry: entry.read_bytes() for entry in tmp_path.rglob("*.nbc")}
    assert output(start(STEP, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic")) == "-1.0"
    both = {entry: entry.read_bytes() for entry in tmp_path.rglob("*.nbc")}
    assert own.items() < both.items() and len(both) == 2 * len(own)


def test_disabling_numba_leaves_our_kernels_compiled_and_others_not(tmp_path):
    code = FIT + "print(fit()); import numba; print(numba.njit(fit) is fit)"
    assert output(start(code, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))).split() == [
        "3.0",
        "True",
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_loads_the_compiler():
    code = f"""
import multiprocessing, sys, threading, time
def step():
    exec({STEP!r})
threading.Thread(target=step).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
child = multiprocessing.get_context("fork").Process(target=step, daemon=True)
child.start()
child.join(100)
sys.exit(child.exitcode != 0)
"""
    assert "".join(output(start(code)).split()) == "-1.0" * 2  # the two lines may be interleaved


def test_loops_over_a_loss_use_vector_instructions():
    from schuss.jit import compiler
    from schuss.linear.certificate import Slopes
    from schuss.linear.data import Batch, Predictor
    from schuss.linear.data.sparse import compiled_block
    from schuss.losses import Poisson

    class Uncached(Poisson):
        """Its kernels are compiled afresh, and so can be read."""

    block, before = compiled_block(Batch(np.ones((9, 2)), np.ones(9))), len(compiler._alive)
    block.sweep(Uncached(), Predictor(None, np.zeros((1, 3))))
    block.each_row(Slopes(Uncached()), np.zeros((1, 9)))
    codes = [each.inspect_llvm(each.signatures[0]) for each in compiler._alive[before:]]
    assert [bool(re.search(r"fdiv [a-z ]*<\d+ x double>", code)) for code in codes] == [True, True]
