"""Checks the directories under src/ against the order in src/layers.txt."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

MAX_FILES_PER_DIRECTORY = 40
INCLUDE_PATTERN = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
# Frontend-safe headers: their code is in libpgcommon and libpgport, and needs no backend.
FRONTEND_HEADER_PATTERN = re.compile(r"c\.h|(common|port|mb)/.*")


def read_layer_indexes(source_directory: Path) -> dict[str, int]:
    lines = (source_directory / "layers.txt").read_text().splitlines()
    return {line: index for index, line in enumerate(lines) if line and not line.startswith("#")}


def find_violations(source_directory: Path) -> Iterator[str]:
    layer_indexes = read_layer_indexes(source_directory)
    paths = sorted(path.relative_to(source_directory) for path in source_directory.rglob("*.[ch]"))

    for directory, file_count in Counter(str(path.parent) for path in paths).items():
        if directory not in layer_indexes:
            yield f"{directory}: directory is not listed in layers.txt"
        if file_count > MAX_FILES_PER_DIRECTORY:
            yield f"{directory}: {file_count} files; the maximum is {MAX_FILES_PER_DIRECTORY}"

    for path in paths:
        layer_index = layer_indexes.get(str(path.parent), sys.maxsize)
        for header in INCLUDE_PATTERN.findall((source_directory / path).read_text()):
            if ".." in Path(header).parts:
                yield f'{path}: include path "{header}" is not relative to src/'
            elif (source_directory / header).exists():
                if layer_indexes.get(str(Path(header).parent), -1) > layer_index:
                    yield f'{path}: includes "{header}" from a higher layer'
            elif path.parts[0] == "core" and not FRONTEND_HEADER_PATTERN.fullmatch(header):
                yield f'{path}: includes the backend header "{header}"'


if __name__ == "__main__":
    violations = list(find_violations(Path(sys.argv[1])))
    sys.exit("\n".join(violations) or None)
