"""Parses the text formats of nvidia-smi."""

import re
from dataclasses import dataclass, field

MIB = 1 << 20


class Unreadable(ValueError):
    """nvidia-smi printed an error, or nothing, in place of a value."""


def present(text: str) -> str | None:
    """Returns a value's text, or None where the GPU does not have that value."""
    words = text.strip("[] ").lower()
    if words in ("n/a", "not supported", "-") or words.startswith("requested functionality"):
        return None
    if re.search(r"^\[|^$|^err!|error$|gpu is lost|requires reset|permission", text.lower()):
        raise Unreadable(f"nvidia-smi printed {text!r}")
    return text


def number(text: str) -> float:
    """Parses a number that may be followed by a unit. Integers stay exact."""
    word = text.split()[0]
    return int(word) if word.isdigit() else float(word)


def mebibytes(text: str) -> float:
    return number(text) * MIB


@dataclass
class Entry:
    """A line in the output of `nvidia-smi -q`, with the lines that are indented below it."""

    label: str
    value: str = ""
    children: list["Entry"] = field(default_factory=list)

    def all(self, label: str) -> list["Entry"]:
        return [child for child in self.children if child.label == label]

    def values(self) -> dict[str, str]:
        """Returns the values below this entry, by paths such as `Fabric/State`."""
        values = {}
        for child in self.children:
            values[child.label] = child.value
            values.update({f"{child.label}/{path}": it for path, it in child.values().items()})
        return values


def parse_query(text: str) -> Entry:
    root = Entry("")
    parents = [(-1, root)]
    for line in filter(str.strip, text.splitlines()):
        label, _, value = line.partition(" :")
        entry, indent = Entry(label.strip(), value.strip()), len(line) - len(line.lstrip())
        while parents[-1][0] >= indent:
            parents.pop()
        parents[-1][1].children.append(entry)
        parents.append((indent, entry))
    return root


def split_by_gpu(text: str) -> dict[str, str]:
    """Splits the output of `-L`, `nvlink` or `pci` into the text below each GPU's UUID."""
    parts = re.split(r"^GPU \d+: .*\(UUID: (\S+)\)$", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def parse_monitor(text: str) -> list[dict[str, str]]:
    """Parses the table of `dmon` or `pmon` into rows, by the names in its first header line."""
    lines = text.splitlines()
    names = next((line[1:].split() for line in lines if line.startswith("#")), [])
    rows = (line.split() for line in lines if re.match(r"\s*\d", line))
    return [dict(zip(names, row, strict=False)) for row in rows]


def numbers_in_column(rows: list[dict[str, str]], name: str) -> list[float]:
    return [number(row[name]) for row in rows if re.fullmatch(r"\d+(\.\d+)?", row.get(name, ""))]
