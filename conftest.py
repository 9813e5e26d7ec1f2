import gc
import os
from importlib.util import find_spec

import pytest

# Each worker has a core, so threads within it would only wait for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compilers make millions of objects, which the collector would else sweep again and again.
gc.set_threshold(100_000)

# These examples need the extras; .ci/adapters and .ci/stan run them.
collect_ignore, adapters = [], "src/sharpnull/models/adapters"
if not (find_spec("pymc") and find_spec("numpyro")):
    collect_ignore += ["docs/pymc.md", f"{adapters}/pymc.py", f"{adapters}/numpyro.py"]
if not (find_spec("cmdstanpy") and "CMDSTAN" in os.environ):
    collect_ignore += [f"{adapters}/stan.py"]

# tests/test_docs.py runs these, with their commands.
collect_ignore_glob = ["docs/worked-*.md"]

SLOW_PAGES = tuple(
    f"docs/{name}.md" for name in ("new-model", "literature", "stratified", "density", "nonlinear")
)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Neighbours share compiled kernels, so a worker keeps its stretch until another is idle."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log) if config.getvalue("dist") == "load" else None


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW_PAGES):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _examples_write_outside_the_checkout(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
