"""Writing files whole or not at all, and never over one that was read."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from sharpnull.errors import FileError

# Names that promise a format which no table of ours is written in.
OTHER_FORMATS = (
    ".bgz",
    ".zst",
    ".bz2",
    ".xz",
    ".zip",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
    ".html",
    ".json",
)


@contextmanager
def writing(name: object) -> Iterator[None]:
    """A fault of the system becomes an error that names the file. A closed pipe is no fault."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as problem:
        raise FileError(
            f"cannot write {name}: {problem.strerror or problem}; name a file in a "
            "writable folder with enough space"
        ) from problem


@dataclass
class _Job:
    """The files that one command has read, those that it means to write, and those that wait."""

    inputs: set[Path] = field(default_factory=set)
    outputs: set[Path] = field(default_factory=set)
    staged: dict[Path, Path] = field(default_factory=dict)  # each output's partial file


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def all_or_none() -> Iterator[_Job]:
    """The files of every `whole_file` in the block appear together, and only if it succeeds.

    None may replace a file that the block gave to `note_read`. An inner block joins the outer.
    """
    if job := _job.get():
        yield job
        return
    token = _job.set(job := _Job())
    try:
        yield job
        _commit(job.staged)
    finally:
        _job.reset(token)
        for partial in job.staged.values():
            partial.unlink(missing_ok=True)


def _commit(staged: dict[Path, Path]) -> None:
    """An earlier file stands aside until the last is in place, as Excel may have locked that."""
    with ExitStack() as undo:
        for left, (path, partial) in zip(reversed(range(len(staged))), staged.items(), strict=True):
            target, earlier = path.resolve(), partial.with_suffix(".earlier")
            with writing(path):
                if left and target.exists():
                    undo.callback(target.replace(earlier).replace, target)
                elif left:
                    undo.callback(target.unlink, missing_ok=True)
                partial.replace(target)
        undo.pop_all()
    for partial in staged.values():
        partial.with_suffix(".earlier").unlink(missing_ok=True)


def note_read(path: Path) -> None:
    """Protect a file that is being read. `read_table` and `opened` call this themselves."""
    if job := _job.get():
        job.inputs.add(path)
        _refuse_inputs(job.outputs, [path])


def _refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    sources = ["/dev/stdin" if str(source) == "-" else source for source in inputs]
    for path in filter(os.path.isfile, outputs):
        if any(os.path.exists(source) and path.samefile(source) for source in sources):
            raise FileError(f"the output {path} is one of the inputs; choose another name")


def check_outputs(given: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, outputs that would replace an input or have nowhere to go."""
    job, outputs = _job.get() or _Job(), [path for path in given if path]
    job.inputs.update(inputs)
    job.outputs.update(outputs)
    _refuse_inputs(job.outputs, job.inputs)
    for i, path in enumerate(outputs):
        with writing(path):
            if path.is_dir():
                raise OSError("it is a folder")
            if path.exists() and not path.is_file():
                continue
            if any(path.resolve() == other.resolve() for other in outputs[:i]):
                raise FileError(f"two outputs are named {path}; give each its own name")
            if not os.access(path.resolve().parent, os.W_OK):
                raise OSError("its folder is absent or read-only")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes appear under `path` only if the block and any `all_or_none` succeed."""
    with all_or_none() as job, writing(path):
        check_outputs([path])
        if path.exists() and not path.is_file():  # a pipe or device cannot be replaced
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.partial")
        with ExitStack() as undo:
            undo.callback(partial.unlink, missing_ok=True)
            with partial.open("xb") as stream:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield stream
            job.staged[path] = partial
            undo.pop_all()
