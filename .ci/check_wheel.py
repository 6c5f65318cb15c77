"""Checks that the installed wheel is the build that is named, is complete, and works."""

import os
import pathlib
import re
import subprocess
import sys

from jax_gpuops import _native

README = pathlib.Path(__file__).parents[1] / "README.md"


def output(*command: object, **settings: str) -> str:
    return subprocess.check_output([*map(str, command)], text=True, env=os.environ | settings)


def prints_what_it_says(code: str, **settings: str) -> bool:
    promised = re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)
    printed = output(sys.executable, "-c", code, **settings)
    return bool(promised) and re.findall(r"[\w.]+", printed) == re.findall(
        r"[\w.]+", " ".join(promised)
    )


if __name__ == "__main__":
    (build,) = sys.argv[1:]
    library = pathlib.Path(_native.__file__)
    (example,) = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    # On the CPU, a kernel of one's own needs a compiler.
    built_in, _ = example.split("# Your own")
    faults = {
        "was not imported from the environment": not library.is_relative_to(sys.prefix),
        "has no py.typed": not library.with_name("py.typed").exists(),
        "is another build": build != (f"cuda{_native.cuda_major}" if _native.cuda_major else "cpu"),
        "links to a CUDA library": "libcu" in output("ldd", library),
        "looks for libraries where it was built": "PATH)" in output("readelf", "-d", library),
        "fails without a compiler": not prints_what_it_says(built_in, PATH="", CXX=""),
        "fails the README's example": not prints_what_it_says(example),
    }
    if build != "cpu":
        faults |= {
            "lacks CUDA handlers": not _native.cuda_handlers.keys() >= _native.cpu_handlers.keys(),
            "lacks an architecture": _native.cuda_architectures
            != "sm_80 sm_90 sm_100 sm_120 compute_80",
        }
    sys.exit("\n".join(f"The wheel {fault}." for fault, found in faults.items() if found) or 0)
