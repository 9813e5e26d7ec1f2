"""Draws from files: CmdStan's output, ArviZ's netCDF, or any table of parameters."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sharpnull.errors import (
    FileError,
    MissingExtraError,
    OptionError,
    SharpnullError,
    require,
    shorten,
)
from sharpnull.forking import check_polars
from sharpnull.numerics import Bools, Floats
from sharpnull.tables.grid import fold
from sharpnull.tables.output import note_read
from sharpnull.tables.reader import MAX_BYTES, Sheet, read_table

from .columns import (
    APPROXIMATIONS,
    CHAIN_COLUMNS,
    Columns,
    approximation_of,
    is_parameter,
    not_draws,
    refuse_ascent,
    split_label,
)
from .model import Draws

_ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_NETCDF = (b"\x89HDF\r\n", b"CDF\x01", b"CDF\x02", b"CDF\x05")

_SIGNATURE = b"# stan_version"
_ADAPTED = "Adaptation terminated"
_SETTING = re.compile(r"^#? *(method|algorithm|num_warmup|save_warmup|thin) *= *(\w+)", re.M)
_COMMENTS = re.compile(rb"(?:#[^\n]*(?:\n|$)\n*)*")
_SPOILT_ROW = re.compile(r"^#[A-Z]", re.M)  # a row that a spreadsheet spoilt, and no comment
_SCHEMA = {"cell": pl.Float64()}
_OWN = re.compile(rb"(?:[\w.:]+,)*[\w.:]+")  # a header of names as Stan writes them


# CmdStan's output: what its comments say, and a quick reader of files that it wrote


class _Chain(NamedTuple):
    file: Path
    names: list[str]
    rows: Floats
    approximation: str | None


def read_draws(
    *paths: str | PathLike[str],
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    expect: Collection[str] = (),
) -> Draws:
    """Draws from CmdStan CSV files, a netCDF fit, or other tables.

    Saved warm-up and the sampler's own columns are left out. Stan's `beta.1` is
    `beta[1]`, as in the Stan program. Draws from its variational, Pathfinder and Laplace
    methods are marked as approximate.

    Parameters
    ----------
    *paths : str or path
        Files that each hold whole chains of one fit. A netCDF file, which needs the
        `netcdf` extra, holds them all.
    sheet, decimal : str, optional
        The sheet of a workbook, and the decimal mark if a file leaves it in doubt.
    encoding : str, optional
        Of a text file that is neither Unicode nor Windows-1252, such as "cp1251".
    expect : collection of str, optional
        Names of parameters. Columns that differ from them only in case are renamed.

    Returns
    -------
    Draws
        With a chain for each file, or those that the files mark.

    Raises
    ------
    FileError
        If a file holds no draws, as an optimiser's does not, or the files are not
        distinct chains of one fit.

    See Also
    --------
    Draws : The same from arrays, frames and fits in memory.

    Examples
    --------
    >>> import pathlib, tempfile, numpy as np, sharpnull as sn
    >>> values = np.random.default_rng(1).normal(size=(500, 2))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "chain.csv")
    ...     np.savetxt(path, values, delimiter=",", header="mu,tau", comments="")
    ...     sn.read_draws(path).parameters
    ('mu', 'tau')
    """
    if wrong := [path for path in paths if not isinstance(path, str | PathLike)]:
        raise OptionError(f"{shorten(wrong[0])} is no path; for a list, write read_draws(*paths)")
    files = [Path(path) for path in paths]
    if not files:
        raise FileError("no file of draws was given; name one for each chain")
    check_polars()
    options: dict[str, Any] = {"sheet": sheet, "decimal": decimal, "encoding": encoding}
    chains: list[_Chain] = []
    for file in files:
        note_read(file)
        if (head := _head(file)).startswith(_NETCDF):
            return _read_netcdf(file, len(files))
        if head == _SIGNATURE and decimal != "," and (quick := _own_columns(file)):
            found = [quick]
        else:
            table = read_table(file, expect=[*expect, "lp__"], comments=True, **options)
            found = list(_chains(table))
        for chain in found:
            if not len(chain.rows):
                raise FileError(f"{file} holds no draws past its warm-up; let the sampler finish")
            chains.append(_matched(chain._replace(names=_respelled(chain.names, expect)), chains))
    first, lengths = chains[0], [len(chain.rows) for chain in chains]
    theta, shapes = np.vstack([chain.rows for chain in chains]), dict.fromkeys(first.names, ())
    return Draws(Columns(theta, shapes, lengths, approximation=first.approximation))


def _head(path: Path) -> bytes:
    """Nothing for a pipe, or a file that `read_table` will refuse in its own words."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                head = stream.read(len(_SIGNATURE))
            if head.startswith(_NETCDF) or path.stat().st_size <= MAX_BYTES:
                return head
    return b""


def _read_netcdf(path: Path, files: int) -> Draws:
    if files > 1:
        raise FileError(f"{path} is a whole fit, with all its chains; give it alone")
    xarray = require("xarray", "netcdf", "A netCDF file")
    try:
        with xarray.open_datatree(path) as fit:
            if "posterior" not in fit.children and not fit.data_vars:
                raise FileError(
                    f"{path} has no group 'posterior', only {shorten(list(fit.children))}; "
                    "save the fit that the sampler returned"
                )
            return Draws(fit)
    except (ImportError, ValueError, OSError, RuntimeError) as problem:
        if isinstance(problem, SharpnullError):
            raise
        if not any(map(find_spec, ("h5py", "netCDF4"))) or "backend" in str(problem):
            raise MissingExtraError(
                f'xarray has no library that opens {path}; run: pip install "sharpnull[netcdf]"'
            ) from None
        raise FileError(f"cannot read {path} as netCDF ({problem}); write it again") from None


def _own_columns(file: Path) -> _Chain | None:
    """None if the file was edited after CmdStan wrote it."""
    if not (found := _read_untouched(file, file.read_bytes())):
        return None
    names, rows, run = found
    kept = [at for at, name in enumerate(names) if not name.endswith("__")]
    if kept and kept[0] == len(names) - len(kept):  # the sampler's come first, so nothing is copied
        return _Chain(file, names[kept[0] :], rows[:, kept[0] :], run.approximation)
    return _Chain(file, [names[at] for at in kept], rows[:, kept], run.approximation)


def _chains(table: Sheet) -> Iterator[_Chain]:
    """The rows of each chain that are draws."""
    for line, text in table.comments:
        if match := _ERROR_CELL.match(text):  # a row, and no comment
            raise FileError(f"{table.path}, line {line}: {match[0]} is not a number; correct it")
    table.refuse_total()
    run = _run_of(table.path, "\n".join(text for _, text in table.comments), table.columns)
    adapted = [line for line, text in table.comments if _ADAPTED in text]
    first = int(np.searchsorted(table.lines, adapted[0])) if adapted else run.skipped
    rows = np.arange(first, len(table))
    rows = rows[~_hollow(table)[rows]]
    if table.find("lp__"):
        refuse_ascent(table.try_numbers("lp__")[0][rows], table.path)
    columns = _numbers(table)
    theta, parts = np.column_stack(list(columns.values())), [rows]
    marks = (name for name in map(table.find, CHAIN_COLUMNS) if name and name not in columns)
    if len(rows) and (name := next(marks, None)):
        labels = table.text(name).fill_null("").to_numpy()[rows]
        parts = [rows[labels == label] for label in dict.fromkeys(labels)]
    for part in parts:
        yield _Chain(table.path, list(columns), theta[part], run.approximation)


def _numbers(table: Sheet) -> dict[str, Floats]:
    """Each parameter's column. One that holds no number is a label, and is left out."""
    doubtful = {n: table.try_numbers(n)[0] for n in map(table.find, ("chain", "draw")) if n}
    names = [name for name in table.columns if is_parameter(name, doubtful.get(name, ()))]
    if table.separator == "," and table.decimal != ",":  # a sampler's own file: all at once
        text = table.frame[names]
        plain = text.cast(pl.Float64, strict=False)
        if names and plain.null_count().row(0) == text.null_count().row(0):
            return dict(zip(names, plain.to_numpy().T, strict=True))
    columns = {}
    for name in names:
        values, bad = table.try_numbers(name)
        if not np.isnan(values).all():
            columns[name] = table.numbers(name) if bad.any() else values
    if not columns:
        raise FileError(
            f"{table.path} has no column of numbers; give a header of parameter names, "
            "and below it one row for each draw"
        )
    return columns


def _respelled(names: list[str], expect: Collection[str]) -> list[str]:
    if not expect:
        return names
    present = {split_label(label)[0] for label in names} | set(names)
    wanted = {fold(name): name for name in expect if name not in present}
    used = set(map(fold, expect))
    renamed: dict[str, None] = {}
    for label in names:
        stem = label if fold(label) in wanted else split_label(label)[0]
        new = wanted.get(fold(stem), stem) + label[len(stem) :]
        if new in renamed or (f"{label} (2)" in present and fold(stem) in used):
            raise FileError(f"more than one column is named {new!r}; rename all but one")
        renamed[new] = None
    return list(renamed)


def _hollow(table: Sheet) -> Bools:
    """The rows that hold no number at all, as a rule between blocks does."""
    hollow = np.ones(len(table), bool)
    for name in table.columns:
        if not hollow.any():
            break
        hollow &= np.isnan(table.try_numbers(name)[0])
    return hollow


def _matched(chain: _Chain, others: list[_Chain]) -> _Chain:
    """The chain with its columns in the order of the others, which must be of the same fit."""
    first = others[0] if others else chain
    if chain.approximation != first.approximation:
        raise FileError(
            f"{first.file} and {chain.file} come from different methods; give the chains of one fit"
        )
    if chain.names != first.names:
        if odd := sorted(set(chain.names) ^ set(first.names)):
            raise FileError(
                f"only one of {first.file} and {chain.file} has the column {shorten(odd[0])}; "
                "give the chains of one fit"
            )
        places = {name: at for at, name in enumerate(chain.names)}
        chain = chain._replace(rows=chain.rows[:, [places[name] for name in first.names]])
    for other in others:
        ends_alike = chain.rows[-1].tobytes() == other.rows[-1].tobytes()
        if ends_alike and np.array_equal(chain.rows, other.rows, equal_nan=True):
            raise FileError(
                f"{chain.file} repeats a chain of {other.file}, which would understate the error; "
                "give each chain once, and run each with its own seed or id"
            )
    return chain


class _Run(NamedTuple):
    """What the comments and the header say of the rows."""

    approximation: str | None
    skipped: int  # rows before the draws, if no comment marks the end of the warm-up


def _run_of(path: Path, comments: str, names: Iterable[str]) -> _Run:
    settings = dict(reversed(_SETTING.findall(comments)))
    method = settings.get("method")
    if method in ("optimize", "optim"):  # as RStan spells it
        raise FileError(not_draws(path))
    if method in ("diagnose", "log_prob"):
        raise FileError(f"{path} is from Stan's {method} method, which makes no draws; run sample")
    approximation = method if method in APPROXIMATIONS else approximation_of(set(names))
    if method == "variational":  # its first row is the mean
        return _Run(approximation, 1)
    counts = settings.get("num_warmup", ""), settings.get("thin", "1")
    saved = settings.get("save_warmup") in ("1", "true") and all(map(str.isdecimal, counts))
    if saved and settings.get("algorithm") != "fixed_param":
        return _Run(approximation, math.ceil(int(counts[0]) / max(1, int(counts[1]))))
    return _Run(approximation, 0)


def _read_untouched(path: Path, data: bytes) -> tuple[list[str], Floats, _Run] | None:
    """The header, the draws and the run, unless the file differs from what CmdStan writes."""
    blocks: list[memoryview] = []
    comments, at, is_adapted = [], 0, False
    while at < len(data):  # comments, then the header or rows, and so on
        match = _COMMENTS.match(data, at)
        assert match
        end = data.find(b"#", match.end())
        at = len(data) if end < 0 else end
        if data[at - 1] != ord("\n") and at > match.end():
            return None
        comments.append(match[0])
        start = match.end()
        if len(comments) == 1:
            start = data.find(b"\n", start, at) + 1
            header = data[match.end() : max(start - 1, 0)]
        if _ADAPTED.encode() in match[0]:
            blocks, is_adapted = [], True
        blocks.append(memoryview(data)[start:at])
    names = header.decode("latin-1").split(",")
    text = b"".join(comments).decode("latin-1")
    if not _OWN.fullmatch(header) or len(set(names)) < len(names) or _SPOILT_ROW.search(text):
        return None
    run = _run_of(path, text, names)
    if (rows := _parse(blocks, len(names))) is None:
        return None
    return names, rows if is_adapted else rows[run.skipped :], run


def _parse(blocks: list[memoryview], width: int) -> Floats | None:
    """All cells as one column, which for a wide table is quicker than a column each."""
    cells = BytesIO()
    cells.writelines(blocks)
    if (count := _join_lines(np.frombuffer(cells.getbuffer(), np.uint8), width)) is None:
        return None
    options: dict[str, Any] = {"separator": "\n", "eol_char": ",", "quote_char": None}
    try:
        frame = pl.read_csv(cells.getvalue(), has_header=False, schema=_SCHEMA, **options)
    except pl.exceptions.PolarsError:
        return None
    values = frame.to_series().to_numpy()
    return values.reshape(count, width) if len(values) == count * width else None


def _join_lines(text: NDArray[np.uint8], width: int) -> int | None:
    """Put a comma for each line's end and count the lines, unless one has another width."""
    ends = np.flatnonzero(text == ord("\n"))
    if not len(ends) or ends[-1] != len(text) - 1:
        return None
    text[ends] = ord(",")
    # The commas up to each end: those in whole words of 64 bits, and in the last word's part.
    bits = np.packbits(text == ord(","), bitorder="little")
    words = np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view("<u8")
    word, bit = np.divmod(ends, 64)
    later = np.bitwise_count(words[word] >> bit.astype(np.uint64)) - 1
    commas = np.bitwise_count(words).cumsum(dtype=np.int64)[word] - later
    return len(ends) if (np.diff(commas, prepend=0) == width).all() else None
