"""The .sample file that goes with BGEN: a header, a line of types, and a line a sample."""

from pathlib import Path

import polars as pl

from sharpnull.errors import FileError

from .source import TableOptions

_NAMES = {"sex": "SEX", "father": "PAT", "mother": "MAT"}


def read_oxford(path: Path, options: TableOptions) -> pl.DataFrame:
    """Under PLINK's names. As in plink2, ID_1 and ID_2 are the family and the sample."""
    cells = options._replace(sheet=None).read(path, header=False).frame
    names = [str(name) for name in cells.row(0)]
    if len(cells) < 3 or cells[1, 0] != "0" or len(set(names)) < len(names):
        raise FileError(
            f"{path} is no Oxford .sample file, which has a line of distinct names, a line of "
            "types that starts with 0, and then a line for each sample"
        )
    ids = ["FID", "IID"] if len(names) > 1 and names[1].upper() == "ID_2" else ["IID"]
    cells.columns = [*ids, *(_NAMES.get(name.lower(), name) for name in names[len(ids) :])]
    return cells[2:]
