"""Small cohorts in each format, written without the code under test."""

import gzip
import os
import struct
import zlib

import numpy as np
import polars as pl

HEAD = '##fileformat=VCFv4.2\n##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
FIXED = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"
COUNTS = ("hom_ref", "het", "hom_alt", "missing")
READS = np.array([0.01, 0.5, 0.99])  # the chance of the alternative allele, by genotype


def vcf_text(records, contigs=None):
    """Records are like "1 100 rs1 A C,G GT 0/0 0/1"; the samples are s0, s1, ..."""
    rows = [record.split() for record in records]
    contigs = contigs or dict.fromkeys(row[0] for row in rows)
    lines = [f"##contig=<ID={c}{f',length={n}' if n else ''}>" for c, n in contigs.items()]
    lines.append('##FORMAT=<ID=DP,Number=1,Type=Integer,Description="ID=GT,IDX=9">')
    kinds = {"PL": "G,Type=Integer", "GL": "G,Type=Float", "GQ": "1,Type=Integer"}
    for key, kind in (kinds | {"DS": "A,Type=Float"}).items():
        if any(key in row[5].split(":") for row in rows):
            lines.append(f'##FORMAT=<ID={key},Number={kind},Description="">')
    lines.append("\t".join([FIXED, *(f"s{i}" for i in range(len(rows[0]) - 6))]))
    lines += ["\t".join([*row[:5], ".", ".", ".", *row[5:]]) for row in rows]
    return HEAD + "\n".join(lines) + "\n"


def write_vcf(folder, records, contigs=None):
    (folder / "c.vcf").write_text(vcf_text(records, contigs))
    return folder / "c.vcf"


def bgzf(data, size=300):
    blocks = []
    for part in [*(data[i : i + size] for i in range(0, len(data), size)), b""]:
        body = zlib.compress(part, wbits=-15) + struct.pack("<II", zlib.crc32(part), len(part))
        head = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 17)
        blocks.append(head + body)
    return b"".join(blocks)


def to_bcf(vcf):
    import cyvcf2

    source, path = cyvcf2.VCF(str(vcf)), vcf.with_suffix(".bcf")
    writer = cyvcf2.Writer(str(path), source, mode="wb")
    for record in source:
        writer.write_record(record)
    writer.close()
    return path


class Cohort:
    """`calls` has the two alleles of each variant and sample, or -9 for a missing call."""

    def __init__(self, variants=60, samples=50, most=2, seed=0, chromosomes=("1",)):
        rng = np.random.default_rng(seed)
        self.alleles = rng.integers(2, most + 1, variants)
        shape = (samples, 2)
        self.calls = np.array(
            [rng.choice(k, shape, p=rng.dirichlet([0.6] * k)) for k in self.alleles]
        )
        self.calls[rng.random((variants, samples)) < 0.05] = -9
        self.sex = rng.integers(1, 3, samples)
        self.population = rng.choice(["north", "south", "=west"], samples)
        self.children = []
        chromosome = np.repeat(chromosomes, -(-variants // len(chromosomes)))
        self.sites = [
            (str(chromosome[i]), 5_000_000 + i, f"00{i}", "G", ",".join("TACN"[: k - 1]))
            for i, k in enumerate(self.alleles)
        ]

    def _people(self):
        return [(f"s{i}", "x" if i in self.children else 0, 0, s) for i, s in enumerate(self.sex)]

    def sheet(self, folder):
        rows = zip(self._people(), self.population, strict=True)
        lines = [f"{p[0]},{p[1]},{'?MF'[p[3]]},{population}\n" for p, population in rows]
        (folder / "sheet.csv").write_text("id,father,sex,pop\n" + "".join(lines[::-1]))
        return folder / "sheet.csv"

    def vcf(self, folder):
        records = [
            " ".join(
                [
                    *map(str, site),
                    "GT",
                    *(f"{a}{'/|'[a % 2]}{b}".replace("-9", ".") for a, b in row),
                ]
            )
            for site, row in zip(self.sites, self.calls, strict=True)
        ]
        return write_vcf(folder, records)

    def gz(self, folder):
        (folder / "c.vcf.gz").write_bytes(gzip.compress(self.vcf(folder).read_bytes(), 1))
        return folder / "c.vcf.gz"

    def bgzf(self, folder):
        (folder / "c.vcf.bgz").write_bytes(bgzf(self.vcf(folder).read_bytes()))
        return folder / "c.vcf.bgz"

    def bcf(self, folder):
        return to_bcf(self.vcf(folder))

    def bed(self, folder):
        variants, samples, _ = self.calls.shape
        codes = np.full((variants, -(-samples // 4) * 4), 2, np.uint8)  # padding is ignored
        codes[:, :samples] = np.array([3, 2, 0, 1])[np.maximum(self.calls.sum(axis=2), -1)]
        packed = (codes.reshape(variants, -1, 4) << np.arange(0, 8, 2)).sum(axis=2)
        (folder / "a.b.bed").write_bytes(b"\x6c\x1b\x01" + packed.astype(np.uint8).tobytes())
        lines = [f"{c}\t{name}\t0\t{pos}\t{alt}\t{ref}\n" for c, pos, name, ref, alt in self.sites]
        (folder / "a.b.bim").write_text("".join(lines))
        (folder / "a.b.fam").write_text(
            "".join("f {} {} {} {} -9\n".format(*p) for p in self._people())
        )
        return folder / "a.b.bed"

    def pgen(self, folder):
        import pgenlib

        variants, samples, _ = self.calls.shape
        name, most = os.fsencode(folder / "c.pgen"), self.alleles.max()
        with pgenlib.PgenWriter(name, samples, variants, False, most) as writer:
            for row, k in zip(self.calls, self.alleles, strict=True):
                writer.append_alleles(row.ravel().astype(np.int32), allele_ct=k)
        lines = ["\t".join(map(str, site)) + "\tA=b c\n" for site in self.sites]
        (folder / "c.pvar").write_text("##a\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n" + "".join(lines))
        people = ["{}\t{}\t{}\t{}\n".format(*p) for p in self._people()]
        (folder / "c.psam").write_text("#IID\tPAT\tMAT\tSEX\n" + "".join(people))
        return folder / "c.pgen"


def sequenced(variants, samples, depth, seed=0, f=0.0, low=0.1):
    """PL by variant, sample and genotype."""
    rng = np.random.default_rng(seed)
    q, u = rng.uniform(low, 0.5, (variants, 1)), rng.random((variants, samples))
    het = 2 * q * (1 - q) * (1 - f)
    genotypes = (u < q + het / 2).astype(int) + (u < q - het / 2)
    reads = rng.poisson(depth, u.shape)
    alt = rng.binomial(reads, READS[genotypes])
    logs = alt[..., None] * np.log10(READS) + (reads - alt)[..., None] * np.log10(1 - READS)
    return np.rint(-10 * (logs - logs.max(axis=2, keepdims=True))).astype(int)


def records(phreds, form="GT:PL", chrom=1):
    def cell(pl):
        call = ("0/0", "0/1", "1/1")[pl.index(0)] if any(pl) else "./."
        fields = {"GT": call, "PL": ",".join(map(str, pl))}
        fields["GL"] = ",".join(f"{-x / 10 - 2:g}" for x in pl)
        return ":".join(fields[key] for key in form.split(":"))

    return [
        f"{chrom} {5_000_000 + i} v{i} A C {form} {' '.join(map(cell, row))}"
        for i, row in enumerate(np.asarray(phreds).tolist())
    ]


def mutate(data, rng):
    pieces = [
        b"\t",
        b" ",
        b"\n",
        b"\r",
        b"#",
        b"\0",
        b"\xff",
        b",",
        b'"',
        b"-",
        b"0",
        b".",
        b"/",
        b":",
    ]
    pieces += [
        b"9" * 30,
        b"1e400",
        b"nan",
        b"#IID ",
        b"#CHROM ",
        b"X",
        b"\x1f\x8b",
        b"POP\n",
        b"\xef\xbb\xbf",
    ]
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, piece = rng.randrange(len(data) + 1), rng.choice([b"", rng.randbytes(1), *pieces])
        cut = rng.choice([0, 0, len(piece), len(piece), 1, 7, 10**6])
        data = data[:at] + piece + data[at + cut :]
    return data


FUZZ_ROUNDS = 3000 if os.environ.get("HYPOTHESIS_PROFILE") == "deep" else 80


def as_printed(frame):
    """With the ten digits that a table in text keeps."""
    rounded = pl.col(pl.Float64).map_elements(lambda x: float(f"{x:.9e}"), pl.Float64)
    return frame.with_columns(rounded)
