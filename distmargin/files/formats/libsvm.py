"""LIBSVM text: a label, then index:value pairs. To its readers it is one column and a matrix."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from distmargin.files.formats.base import Batch, RowError, Span
from distmargin.files.formats.text import TextFile
from distmargin.files.location import Location
from distmargin.files.options import ReadOptions

_SEVERAL_CELLS = re.compile(rb"\S\s+\S|[:,;|]")
_UNLABELLED = re.compile(rb"(\s|#[^\r\n]*)*+[^\s:]+:")
_LINE = re.compile(rb"\s*([^\s:,;|]+\s+)?(qid:\d+\s+)?\d+:[-+.\dEe]+(\s+\d+:|\s*#|\s*$)")


def looks_like_libsvm(head: bytes) -> bool:
    """Whether the first line that is more than a label starts as LIBSVM lines do."""
    lines = [line for line in head.splitlines() if _SEVERAL_CELLS.search(line.split(b"#")[0])]
    return bool(lines) and bool(_LINE.match(lines[0]))


class LibsvmFile(TextFile):
    summary, names = "LIBSVM text", ("label",)

    def __init__(self, location: Location, options: ReadOptions, head: bytes) -> None:
        super().__init__(location, options)
        self.always_filled = () if _UNLABELLED.match(head) else (0,)

    def batches(self, span: Span, positions: Sequence[int], size: int) -> Iterator[Batch]:
        for start, block in self.body(span, size):
            labels, pairs, offsets, blanks = [], [], [], []
            for offset, line in enumerate(block.removeprefix(codecs.BOM_UTF8).splitlines()):
                words = line.partition(b"#")[0].split(None, 1)
                # Where lines have no label, a row of zeros is a blank line.
                if words or not (line.strip() or self.always_filled):
                    is_labelled = bool(words) and b":" not in words[0]
                    blanks.append(not words)
                    labels.append(words[0] if is_labelled else b"")
                    pairs.append(b" ".join([b"0", *words[is_labelled:]]))
                    offsets.append(offset)
            try:
                matrix = _parse(pairs)
            except (ValueError, OverflowError):
                self._find_fault(pairs, start, offsets)
                raise
            column = pa.array([label.decode() for label in labels], pa.string())
            yield Batch(self, {0: column}, start, offsets, matrix, np.array(blanks, bool))

    def _find_fault(self, pairs: Sequence[bytes], start: int, offsets: Sequence[int]) -> None:
        for offset, line in zip(offsets, pairs, strict=True):
            try:
                _parse([line])
            except (ValueError, OverflowError) as error:
                problem = (
                    f"this is not LIBSVM text ({str(error).rstrip('.')}). A line holds a label, "
                    "then index:value pairs whose indices rise and stay below 2^31. For a table, "
                    "pass --format csv."
                )
                raise RowError(self, start, offset, problem) from None


def _parse(lines: Sequence[bytes]) -> Any:
    matrix, _ = load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)
    return sparse.csr_array(matrix)


def fitted_to(matrix: Any, first_index: int, width: int) -> Any:
    """The `width` columns from `first_index` on. A file says nothing of the zeros past its last."""
    rows = sparse.csr_array(matrix[:, first_index : first_index + width])
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], width))
