"""A whole text file of bounded size."""

import os
from itertools import islice

from beliefkit.errors import FormatError


def read_text(path: str | os.PathLike[str], most_megabytes: int, strict: bool = False) -> str:
    """A UTF-8 file's text, with any kind of line end as a newline. Stray bytes are replaced, or if `strict` refused."""
    most = most_megabytes * 2**20
    with open(path, encoding="utf-8-sig", errors="strict" if strict else "replace") as stream:
        chunks = iter(lambda: stream.read(2**20), "")  # One read of the limit would claim that much memory on Windows.
        try:
            text = "".join(islice(chunks, most_megabytes + 1)) if os.fstat(stream.fileno()).st_size <= most else None
        except UnicodeDecodeError:
            raise FormatError(f"{path}: this is not UTF-8 text") from None
    if text is None or len(text) > most:
        raise FormatError(f"{path}: the file is over the limit of {most_megabytes} MB")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise FormatError(f"{path}, line {line}: this is not UTF-8 text. Unpack it, or save it as UTF-8")
    return text
