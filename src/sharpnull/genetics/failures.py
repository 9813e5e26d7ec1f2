"""The list of failed variants, for plink's --exclude."""

from io import BytesIO
from typing import IO

import polars as pl

from sharpnull.errors import FileError, shorten

_IS_UNNAMED = pl.col("id").fill_null(".") == "."
_ALLELES = pl.col("ref", "alt").str.extract(r"^([^,]*)").fill_null(".")
_PLACE = pl.concat_str("chrom", "pos", _ALLELES, separator=":").fill_null(".")
# A variant without an id gets the one that plink2 would make of its place.
VARIANT_NAME = pl.when(_IS_UNNAMED).then(_PLACE).otherwise("id")


class Failures:
    """plink excludes by name, so no failed variant may share its name with one that passed.

    Those that passed are set aside in a temporary file, since only the end tells which matter.
    """

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._sizes: list[int] = []
        self._failed: list[pl.DataFrame] = []

    def add(self, sites: pl.DataFrame) -> None:
        self._sizes.append(self._spool.write(sites.remove("failed").serialize()))
        if sites["failed"].any() or not self._failed:  # a copy, which frees the piece's text
            self._failed.append(
                pl.DataFrame(sites.filter("failed").to_dict(as_series=False), sites.schema)
            )

    def listing(self) -> tuple[bytes, list[str]]:
        """One name a line, and what plink2 must be told of them."""
        failed = pl.concat(self._failed)
        name, notes = VARIANT_NAME, []
        prefix = "--output-chr chrM " if failed["chrom"].str.starts_with("chr").any() else ""
        how = f"as chrom:pos:ref:alt; with --exclude, give plink2 {prefix}--set-{{}}-var-ids"
        how += " '@:#:$r:$a'."
        if failed.select(_IS_UNNAMED.any()).item():
            notes = [f"A variant without an id is listed {how.format('missing')}"]
        if unfit := self._unfit(failed, name):
            why = f"the id {shorten(unfit)} does not name one variant alone"
            name, notes = _PLACE, [f"Since {why}, all are listed {how.format('all')}"]
            if self._unfit(failed, name):
                raise FileError(
                    f"cannot list the failures: {why}, and nor does every place, so plink's "
                    "--exclude would drop good variants too; scan without --threshold, or give "
                    "every variant its own id"
                )
        return str(failed.select((name + "\n").str.join()).item()).encode(), notes

    def _unfit(self, failed: pl.DataFrame, name: pl.Expr) -> str | None:
        """A failed variant's name that plink cannot read, or that a good variant has too."""
        names = failed.select(name).to_series()
        unfit = names.filter((names == ".") | names.str.contains(r"\s"))
        self._spool.seek(0)
        for size in self._sizes if len(names) else ():
            if len(unfit):
                break
            passed = (
                pl.DataFrame.deserialize(BytesIO(self._spool.read(size))).select(name).to_series()
            )
            unfit = passed.filter(passed.is_in(names.implode()))
        return str(unfit[0]) if len(unfit) else None
