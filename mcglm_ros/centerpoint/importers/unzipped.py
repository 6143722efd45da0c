"""Checkpoints in the format from before PyTorch 1.6, which its restricted unpickler no longer opens."""

import io
import pickletools
import zipfile
from typing import Any

_KINDS = {8: "Double Long", 4: "Float Int", 2: "Half BFloat16 Short", 1: "Byte Char Bool"}
_WIDTHS = {f"torch {kind}Storage": width for width, kinds in _KINDS.items() for kind in kinds.split()}


def _items(file: io.BytesIO) -> list[tuple[str, Any, int]]:
    """The next pickle's opcodes, with their arguments and places. Its memo is resolved, and nothing is run."""
    items: list[tuple[str, Any, int]] = []
    memo = {}
    for op, argument, place in pickletools.genops(file):
        if op.name.endswith("PUT"):
            memo[argument] = items[-1][1]
        else:
            items.append((op.name, memo[argument] if op.name.endswith("GET") else argument, place or 0))
    return items


def zipped(data: bytes) -> io.BytesIO:
    """The same checkpoint in the zip format.

    The old one has three small pickles, the checkpoint's, one of storage keys, and then each storage after its length.
    """
    file, result = io.BytesIO(data), io.BytesIO()
    for _ in range(3):
        _items(file)
    start, items, parts, widths = file.tell(), _items(file), [], {}
    for index, (name, _, _) in enumerate(items):
        if name == "BINPERSID":  # its tuple ends with a None that the zip format lacks
            kind, key, _, _, none, _ = items[index - 6 : index]
            widths[key[1]] = _WIDTHS[kind[1]]
            parts.append(data[start : none[2]])
            start = none[2] + 1
    with zipfile.ZipFile(result, "w") as archive:
        archive.writestr("archive/data.pkl", b"".join([*parts, data[start : file.tell()]]))
        archive.writestr("archive/version", "3")
        for key in (key for _, key, _ in _items(file) if key in widths):
            size = int.from_bytes(file.read(8), "little") * widths[key]
            if size > len(data) - file.tell():
                raise EOFError("it ends inside a tensor")
            archive.writestr(f"archive/data/{key}", file.read(size))
    result.seek(0)
    return result
