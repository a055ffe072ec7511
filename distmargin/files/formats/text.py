"""Cutting a text file into blocks of whole lines."""

from collections.abc import Iterator
from typing import IO

from distmargin.files.formats.base import DataFile, Span
from distmargin.files.location import Location
from distmargin.files.options import ReadOptions

BLOCK_BYTES = 2**22
MAX_LINE_BYTES = 2**28


class TextFile(DataFile):
    body_start = 0  # the bytes above the first row

    def __init__(self, location: Location, options: ReadOptions) -> None:
        super().__init__(location, options)
        is_plain = options.encoding == "utf-8" and not location.compression
        self.can_seek = is_plain and location.size is not None
        self.length, self.batch_size = location.size or BLOCK_BYTES, BLOCK_BYTES

    def describe(self, origin: int, offset: int) -> str:
        above = (block[: origin - at] for at, block in self.blocks(0, origin, BLOCK_BYTES))
        return f"line {sum(len(block.splitlines()) for block in above) + offset + 1:,}"

    def body(self, span: Span, size: int) -> Iterator[tuple[int, bytes]]:
        return self.blocks(max(span.start, self.body_start), span.stop, size)

    def blocks(self, position: int, stop: int | None, size: int) -> Iterator[tuple[int, bytes]]:
        """The lines that begin in a range, with each block's position in the file."""
        is_inside = position > self.body_start  # and so perhaps in the middle of a line
        with self.location.open(self.options.encoding) as stream:
            self._skip(stream, position - is_inside)
            if is_inside:
                position += len(self._rest_of_line(stream, stream.read(1)))
            while stop is None or position < stop:
                block = stream.read(size if stop is None else min(size, stop - position))
                if not block:
                    return
                block += self._rest_of_line(stream, block[-1:])
                yield position, block
                position += len(block)

    def _rest_of_line(self, stream: IO[bytes], last: bytes) -> bytes:
        rest = b"" if last == b"\n" else stream.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise ValueError(
                f"{self.name} goes on for over {MAX_LINE_BYTES >> 20} MiB without a line feed. "
                "Save it with Unix or Windows line ends."
            )
        return rest

    def _skip(self, stream: IO[bytes], count: int) -> None:
        if self.can_seek:
            stream.seek(count)
            return
        while count and (passed := stream.read(min(count, BLOCK_BYTES))):
            count -= len(passed)
