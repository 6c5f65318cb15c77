"""Reads a user's source and the files that it includes, once, when the op is defined."""

import json
import os
import pathlib
import re
from collections.abc import Callable
from typing import Any

from jax_gpuops._kernels import cache
from jax_gpuops._kernels.errors import CompileError

# A name for each text. The compilers resolve `#include` among them.
Files = dict[str, str]

_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)([<"])([^>"\n]+)[>"]', re.MULTILINE)
_FOLDER = re.compile(r'\A(#line 1 ")[^\n]*/')


def compiled(inputs: Any, files: Files, build: Callable[[Files], bytes]) -> bytes:
    """Builds or finds a binary. It names no folder, so that ranks get the same bytes."""
    portable = {name: _FOLDER.sub(r"\1", text) for name, text in files.items()}
    try:
        return cache.cached((inputs, portable), lambda: build(portable))
    except CompileError:
        if portable == files:
            raise
    # This fails too, with messages that give each file's path.
    return build(files)


def read(label: str, source: Any, include_dirs: Any = ()) -> Files:
    """The source is the file `label`. A compiler's messages give a real file's own path."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"{label} must be text or a pathlib.Path, not {type(source).__name__}")
    if not isinstance(include_dirs, list | tuple):
        raise TypeError(
            f"include_dirs must be a list of folders, not {type(include_dirs).__name__}"
        )
    folders = list(map(pathlib.Path, include_dirs))
    for each in folders:
        if not each.is_dir():
            raise NotADirectoryError(f"include_dirs has {each}, which is no folder")
    files: Files = {}
    names: dict[pathlib.Path, str] = {}

    def add_file(path: pathlib.Path) -> str:
        if path not in names:
            names[path] = name = f"{label}.{len(names)}" if files else label
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            add(name, f"#line 1 {json.dumps(str(path), ensure_ascii=False)}\n{text}", path.parent)
        return names[path]

    def add(name: str, text: str, folder: pathlib.Path) -> None:
        def renamed(match: re.Match[str]) -> str:
            paths = (each / match[3] for each in [folder] * (match[2] == '"') + folders)
            path = next(filter(pathlib.Path.is_file, paths), None)
            return f'{match[1]}"{add_file(path.resolve())}"' if path else match[0]

        # Taken before any file that it includes asks for a name.
        files[name] = ""
        files[name] = _INCLUDE.sub(renamed, text) + "\n"

    if isinstance(source, str):
        add(label, source, pathlib.Path())
    else:
        add_file(pathlib.Path(source).resolve())
    return files
