"""A polars or pandas frame, as the table that a file of it would give."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sharpnull.forking import check_polars

from .grid import unused_name, whole_if_possible
from .reader import Sheet, typed_sheet


def is_frame(value: object) -> bool:
    """This needs no import of pandas."""
    is_pandas = hasattr(value, "iloc") and hasattr(value, "columns")
    return is_pandas or isinstance(value, pl.DataFrame | pl.LazyFrame)


def frame_sheet(frame: Any, decimal: str | None = None) -> Sheet:
    """Columns keep their types, and messages count rows from 1.

    A pandas index comes first, unless it only numbers the rows.
    """
    check_polars()
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        cells = frame.lazy().collect()
    else:
        given = [(str(label).strip(), column) for label, column in frame.items()]
        for level in reversed(range(frame.index.nlevels)):
            index = frame.index.get_level_values(level)
            if index.name not in frame.columns and (index.name or index.dtype.kind not in "iu"):
                given.insert(0, (str(index.name or f"column {level + 1}"), index))
        columns: dict[str, pl.Series] = {}
        for label, column in given:
            columns[unused_name(label, columns)] = _from_pandas(column)
        cells = pl.DataFrame(columns)
    return typed_sheet(Path("the frame"), cells, decimal)


def _from_pandas(column: Any) -> pl.Series:
    """polars would need pyarrow for text."""
    values = np.asarray(column)
    if values.dtype.kind not in "biuf":
        cells = zip(column.tolist(), column.isna().tolist(), strict=True)
        return pl.Series([None if absent else str(cell) for cell, absent in cells], dtype=pl.String)
    numbers = pl.Series(values, nan_to_null=True)
    # One missing value makes floats of whole numbers.
    return whole_if_possible(numbers) if values.dtype.kind == "f" else numbers
