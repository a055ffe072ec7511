"""The options that say how to read DATA, which three commands share."""

import codecs
import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from distmargin.files.options import NO_QUOTE, ReadOptions

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _separator(context: click.Context, option: click.Parameter, given: str | None) -> str | None:
    separator = given and _SEPARATORS.get(given.lower(), given)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise click.BadParameter("give one character, or tab or space.")
    return separator


def _encoding(context: click.Context, option: click.Parameter, given: str) -> str:
    try:
        "".encode(given)  # unlike a look-up, this refuses codecs that are not for text
    except LookupError:
        raise click.BadParameter(f"{given!r} is unknown. Try cp1252 or utf-16.") from None
    return codecs.lookup(given).name.removesuffix("-sig")


_OPTIONS = [
    click.option(
        "--format",
        type=click.Choice(["csv", "jsonl", "parquet", "libsvm"], case_sensitive=False),
        help="The format, if the content misleads. csv is any delimited text.",
    ),
    click.option(
        "--separator", metavar="CHAR", callback=_separator, help="One character, tab or space."
    ),
    click.option(
        "--quote",
        metavar="CHAR",
        type=click.Choice(['"', "'", "none"]),
        callback=lambda _, __, given: NO_QUOTE if given == "none" else given,
        help="The mark around a cell, or none.",
    ),
    click.option("--header/--no-header", default=None, help="Whether the first row holds names."),
    click.option(
        "--skip-lines", metavar="N", type=click.IntRange(min=0), help="The lines above the table."
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        default="utf-8",
        callback=_encoding,
        help="The text encoding, if it is not UTF-8.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), default=".", help="The decimal mark."),
    click.option(
        "--thousands",
        metavar="CHAR",
        type=click.Choice([",", ".", " ", "'", ""]),
        default="",
        help="The mark between groups of digits.",
    ),
    click.option(
        "--missing", metavar="TEXT", multiple=True, help="A further mark of a missing value."
    ),
    click.option(
        "--not-missing", metavar="TEXT", multiple=True, help="A mark, such as NA, that is a value."
    ),
    click.option(
        "--first-index",
        metavar="0|1",
        type=click.IntRange(0, 1),
        help="The number of the first feature in LIBSVM text.",
    ),
]

drop_unlabelled = click.option(
    "--drop-unlabelled",
    is_flag=True,
    help="Leave out rows without a label, and do not refuse them.",
)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and hand them to the command as one `options` argument."""

    @functools.wraps(command)
    def gather(**arguments: Any) -> None:
        names = [each.name for each in fields(ReadOptions) if each.name in arguments]
        options = ReadOptions(**{name: arguments.pop(name) for name in names})
        if options.thousands == options.decimal:
            raise click.UsageError("--thousands and --decimal must differ.")
        command(options=options, **arguments)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), gather)
