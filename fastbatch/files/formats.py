"""What a file's name and first bytes tell about how it was saved. This needs no other package.

Stored corpora were read by these rules, and a new guess that suits one file misreads another.
Correct a rule that gives a wrong result; for anything else, give the user an option.
"""

import codecs
import os
import re

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_EXTENSIONS = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "text": (".txt", ".text"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
}
_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
}
# The mark of UTF-32 begins with that of UTF-16, so it must come first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def format_by_name(path: str) -> str | None:
    """The format that a file's extension names, also under that of a compression."""
    extension = os.path.splitext(without_compression(path))[1].lower()
    return next((name for name, known in _EXTENSIONS.items() if extension in known), None)


def name_stem(path: str) -> str:
    """`path` without the extensions of a format and a compression, which copies of it share."""
    stem = without_compression(path)
    return os.path.splitext(stem)[0] if format_by_name(stem) else stem


def without_compression(path: str) -> str:
    stem, extension = os.path.splitext(path)
    return stem if extension.lower() in COMPRESSED_SUFFIXES else path


def compression_suffix(path: str) -> str:
    return path.removeprefix(without_compression(path))


def after_extension(name: str) -> str | None:
    """What follows the extension of a format in a name such as `a.jsonl.1`."""
    known = "|".join(re.escape(suffix) for group in _EXTENSIONS.values() for suffix in group)
    packed = "|".join(map(re.escape, COMPRESSED_SUFFIXES))
    match = re.fullmatch(rf".+(?:{known})(?:{packed})?([-._~].*)", name.lower())
    return match[1] if match else None


def binary_format(head: bytes) -> str | None:
    """The format or compression that a file's first bytes announce, if any."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head)), None)


def text_format(head: bytes) -> str:
    """The format of a file whose name does not tell, from the start of its text in UTF-8."""
    return "json" if re.match(rb'\s*(\[\s*)?\{\s*"', head) else "text"


def is_json_lines(head: bytes) -> bool:
    """Whether JSON begins with neither an array nor a line that leaves its value open."""
    return not re.match(rb"\s*(\[|[^\r\n]*[\[{,][ \t]*[\r\n])", head)


def find_encoding(head: bytes, default: str) -> tuple[bytes, str]:
    """The byte-order mark that a file starts with and the codec it names, or else `default`."""
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return mark, codec
    return b"", default


def check_delimiter(delimiter: object) -> None:
    if not isinstance(delimiter, str):
        raise TypeError(f"delimiter must be a character, not {type(delimiter).__name__}")
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise ValueError(
            f"delimiter must be one character, and no quotation mark or line end, not {delimiter!r}"
        )


def as_codec(encoding: object) -> str:
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a codec's name, not {type(encoding).__name__}")
    try:
        b"text".decode(encoding, "replace")
    except (LookupError, ValueError):
        raise ValueError(f"encoding must be a text codec's name, not {encoding!r}") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")
