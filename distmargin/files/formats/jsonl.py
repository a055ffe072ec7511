"""JSON Lines: an object on each line. Arrow reads its numbers, and its strings are as in CSV."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import json

from distmargin.files.formats.base import Batch, Span
from distmargin.files.formats.text import TextFile
from distmargin.files.location import Location
from distmargin.files.options import ReadOptions

# It starts with an object, perhaps in an array, or with an array of values; or a line is an object.
SIGN = re.compile(
    rb'\A\s*(\[\s*)?\{\s*"[^"]*"\s*:|\A\s*\[[\[ ]*["\d-][^\]]*,.*\],?\s*$|^\{ *"[^"]*" *:.*\}\s*$',
    re.MULTILINE,
)


class JsonLinesFile(TextFile):
    summary = "JSON Lines"

    def __init__(self, location: Location, options: ReadOptions) -> None:
        """Reads the whole file, since any line may bring a new key."""
        super().__init__(location, options)
        schema = pa.schema([])
        for _, block in self.body(Span(), self.batch_size):
            # Arrow would take some strings for timestamps, and drop their zones.
            fields = [
                each.with_type(pa.string()) if pa.types.is_timestamp(each.type) else each
                for each in self._parse(block, None)[0].schema
            ]
            try:
                schema = pa.unify_schemas([schema, pa.schema(fields)], promote_options="permissive")
            except pa.ArrowException as error:
                raise self._refusal(error) from None
        self.names, self.types = schema.names, schema.types

    def batches(self, span: Span, positions: Sequence[int], size: int) -> Iterator[Batch]:
        schema = pa.schema({self.names[i]: self.types[i] for i in positions})
        for origin, block in self.body(span, size):
            table, offsets = self._parse(block, schema)
            columns = {i: table[self.names[i]].combine_chunks() for i in positions}
            yield Batch(self, columns, origin, offsets)

    def _parse(self, block: bytes, schema: Any) -> tuple[Any, list[int]]:
        block = block.removeprefix(codecs.BOM_UTF8) + b"\n"
        offsets = [i for i, line in enumerate(block.splitlines()) if line.strip()]
        try:
            table = json.read_json(
                pa.BufferReader(block),
                json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                json.ParseOptions(explicit_schema=schema),
            )
            table.validate(full=True)  # the parser lets other encodings through
        except pa.ArrowException as error:
            raise self._refusal(re.sub(r" in row \d+", "", str(error))) from None
        if len(table) != len(offsets):
            raise self._refusal("its objects and its lines do not match")
        return table, offsets

    def _refusal(self, cause: object) -> ValueError:
        return ValueError(
            f"{self.name} cannot be read as JSON Lines ({cause}). Write one object on each line, "
            "with one type for each key and null for a missing value."
        )
