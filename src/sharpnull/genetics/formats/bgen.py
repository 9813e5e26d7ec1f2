"""BGEN, read by the library of that name. A dosage counts only where it is near a call."""

import re
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from sharpnull.errors import FileError, require, shorten
from sharpnull.genetics.kernels.dosages import NO_CALL, diploid_calls, hard_calls, tally_calls
from sharpnull.genetics.kernels.text import as_lines
from sharpnull.genetics.kernels.vcf import Labels
from sharpnull.genetics.status import MAX_ALLELES
from sharpnull.numerics import Ints
from sharpnull.tables.output import note_read
from sharpnull.tables.streams import corrupt

from .cohort import UNSURE_DOSAGES, Classes, Cohort, Listed, People, Region, Sites, as_people
from .source import CallOptions, TableOptions

_CALLS = 2**22  # in a piece
_LAST_POSITION = 2**32


@dataclass(frozen=True)
class BgenPiece(Listed):
    calls: Labels  # by variant and sample, with the alleles in the order of the file
    ref_first: bool

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        out = classes.blank(len(rows), alleles, spare=1)
        unsure = np.zeros(classes.count + 1, np.int64)
        tally_calls.compiled(rows, self.calls, classes.labels, unsure, out)
        lost[UNSURE_DOSAGES] += int(unsure[:-1].sum())
        return out[:, :-1] if self.ref_first else out[:, :-1, _last_first(alleles)]


def _last_first(alleles: int) -> Ints:
    """The cells of a tally, once the last allele is put before the others."""
    order, (i, j) = np.roll(np.arange(alleles), 1), np.tril_indices(alleles)
    high, low = np.maximum(order[i], order[j]), np.minimum(order[i], order[j])
    return np.concatenate([high * (high + 1) // 2 + low, len(i) + order, [-2, -1]])


class BgenCohort(Cohort):
    layout = "BGEN"

    def __init__(self, path: Path, tables: TableOptions, options: CallOptions) -> None:
        self._library = require("bgen", "bgen", "reading a BGEN file")
        super().__init__(path)
        self._path = path
        self._index = path.with_name(path.name + ".bgi")
        note_read(self._index)
        self._regions: Sequence[Region] | None = None
        self._ref_first = options.ref_first
        if not options.ref_first:
            self.notes = [
                "The last allele of a BGEN variant is taken as the reference, as plink2 writes "
                "it; --ref-first takes the first. No test depends on this."
            ]
        with self._reader() as reader:
            self._count, size = reader.header.nvariants, reader.header.nsamples
            ids = reader.samples if reader.header.has_sample_ids else None
        if ids and ids[0] == "(anonymous_sample_1)":  # as qctool numbers them
            ids = None
        self.samples = self._samples(ids, size, tables, options.sheet)

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        try:
            with self._library.BgenReader(self._path, delay_parsing=True) as reader:
                yield reader
        except FileError:
            raise
        except sqlite3.Error as problem:
            raise corrupt(str(self._index), problem) from None
        except (ValueError, IndexError, RuntimeError, MemoryError, OverflowError) as problem:
            raise corrupt(self.name, problem) from None

    def _samples(
        self, ids: list[str] | None, size: int, tables: TableOptions, given: Path | None
    ) -> People:
        """A .sample file lists them in the order of the BGEN, which need not name them."""
        path = self._path.with_suffix(".sample")
        if ids is None and given and given.suffix.lower() == ".sample":
            path = given
        if not path.is_file():
            if ids is None:
                self.notes.append(f"{self.name} names no samples, so they are numbered from 1.")
            return {"IID": [str(name).strip() for name in ids or range(1, size + 1)]}
        from .oxford import read_oxford

        people = read_oxford(path, tables)
        family = people["FID"] if "FID" in people.columns else people["IID"]
        forms = (people["IID"], family, family + "_" + people["IID"])
        if len(people) != size or (ids and all(form.to_list() != ids for form in forms)):
            raise FileError(
                f"{path} lists {len(people):,} samples, from {shorten(people['IID'][0])} on, which "
                f"are not the {size:,} of {self.name} in their order; give its own .sample file"
            )
        self.notes.append(f"Read the samples from {path}.")
        return as_people(people)

    def chromosomes(self) -> Mapping[str, int | None]:
        if self._regions is not None:
            return dict.fromkeys(self._indexed_names())
        with self._reader() as reader:
            return dict.fromkeys(variant.chrom for variant in reader)

    def indexed(self) -> Collection[str] | None:
        if not self._index.is_file():
            return None
        with self._reader(), closing(sqlite3.connect(self._index)) as index:
            # bgenix adds the rows in the order of the file, and keys them by chromosome.
            ends = [
                index.execute(
                    "SELECT file_start_position + size_in_bytes FROM Variant WHERE chromosome = ? "
                    "ORDER BY position DESC, 1 DESC LIMIT 1",
                    [name],
                ).fetchone()[0]
                for name in self._indexed_names()
            ]
        if self._path.stat().st_size in ends:
            return self._indexed_names()
        note = f"{self._index} does not end where its file does, which was read whole."
        self.notes.append(note)
        return None

    def _indexed_names(self) -> list[str]:
        """One step for each, where DISTINCT would read every row."""
        query, names = "SELECT MIN(chromosome) FROM Variant WHERE chromosome > ?", [""]
        with closing(sqlite3.connect(self._index)) as index:
            while (name := index.execute(query, names[-1:]).fetchone()[0]) is not None:
                names.append(name)
        return names[1:]

    def seek(self, regions: Sequence[Region]) -> None:
        self._regions = regions

    def _all(self, reader: Any) -> Iterator[Any]:
        """The library stops after as many variants as the header announces."""
        variant = None
        for variant in reader:
            yield variant
        if variant and variant.next_variant_offset < self._path.stat().st_size:
            raise FileError(
                f"{self.name} goes on past the {self._count:,} variants that it announces, as "
                "files joined by cat do; give the files apart, or join them with cat-bgen"
            )

    def _fetched(self, reader: Any) -> Iterator[Any]:
        """Each variant of the regions once, in the order of the file."""
        merged: list[Region] = []
        for region in sorted(self._regions or ()):
            last = merged[-1] if merged else None
            if last and last.chromosome == region.chromosome and region.start <= last.end:
                merged[-1] = last._replace(end=max(last.end, region.end))
            else:
                merged.append(region)
        runs = []
        for chromosome, start, end in merged:
            found = reader.fetch(chromosome, start, min(end, _LAST_POSITION))
            if (first := next(found, None)) is not None:
                runs.append((first.fileoffset, chain([first], found)))
        for _, run in sorted(runs, key=lambda pair: pair[0]):
            for _, variants in groupby(run, attrgetter("pos")):
                yield from sorted(variants, key=attrgetter("fileoffset"))

    def pieces(self, rows: int) -> Iterator[BgenPiece]:
        rows, done = max(1, min(rows, _CALLS // max(self.size, 1))), 0
        dosages, diploid = np.empty((rows, self.size), np.float32), b"\2" * self.size
        with self._reader() as reader:
            variants = self._all(reader) if self._regions is None else self._fetched(reader)
            while True:
                calls, sites, plain = np.empty((rows, self.size), np.uint16), [], []
                for row, variant in enumerate(islice(variants, rows)):
                    alleles = variant.alleles
                    sites.append(self._site(variant, alleles))
                    if len(alleles) > MAX_ALLELES or not diploid:
                        calls[row] = NO_CALL
                    elif len(alleles) == 2 and variant.ploidy.tobytes() == diploid:
                        dosages[row] = variant.alt_dosage
                        plain.append(row)
                    else:
                        chances, is_phased = variant.probabilities, variant.is_phased
                        hard_calls.compiled(
                            chances, variant.ploidy, len(alleles), is_phased, calls[row]
                        )
                if not sites:
                    return
                diploid_calls.compiled(np.array(plain, np.int64), dosages, calls)
                done += len(sites)
                self.progress = done / max(self._count, done)
                parsed = Sites.parse(*as_lines("".join(sites).encode()), self.name)
                yield BgenPiece(parsed, calls[: len(sites)], self._ref_first)

    def _site(self, variant: Any, alleles: list[str]) -> str:
        """Its line of `Sites`."""
        if len(alleles) < 2 or "," in "".join(alleles):
            raise corrupt(self.name, f"{shorten(variant.rsid)} has the alleles {shorten(alleles)}")
        ref, alts = (alleles[0], alleles[1:]) if self._ref_first else (alleles[-1], alleles[:-1])
        name = variant.rsid or variant.varid or "."
        position = str(variant.pos % _LAST_POSITION)
        fields = [variant.chrom, position, name, ref or ".", ",".join(alts) or "."]
        if not "".join(fields).isprintable():
            fields = [re.sub(r"[\x00-\x1f]", " ", field) for field in fields]
        return "\t".join(fields) + "\n"
