"""Loads the compiled handlers and registers them with XLA. This starts no back end."""

import functools
import importlib.metadata
import pathlib
import re
from collections.abc import Collection

import jax
import jaxlib.version

try:
    from jax_gpuops import _native
except ImportError as error:
    raise ImportError(
        f"jax_gpuops cannot load its compiled extension ({error}). A source checkout shadows an "
        "installed copy: run Python from another folder, or use `pip install -e .`."
    ) from error

# What any op lowers to on several devices, until the partitioner puts its kernels in its place.
PARTITIONED_TARGET = "jax_gpuops_partitioned"
# The targets of other libraries that are wrapped as ops.
foreign_targets: set[str] = set()


def target_name(op_name: str, preloads: bool = False) -> str:
    """The target that `preloads` first loads all built-in kernels (ffi/runtime/cuda/modules.h)."""
    return f"jax_gpuops_{op_name}{'_preloading' * preloads}"


def export_disabled_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` that `jax.export.export` needs for a function that uses these ops.

    JAX exports only custom calls that it knows to be stable. Run an exported function in a process
    that has imported the same version of jax_gpuops. The checks cover the targets that
    `kernels.from_ffi` has been given so far.

    Example:
      >>> checks, x = jax_gpuops.export_disabled_checks(), np.float32([1, 9, 2])
      >>> exported = jax.export.export(jax.jit(jax_gpuops.median), disabled_checks=checks)(x)
      >>> print(exported.call(x))
      2.0
    """
    names = _native.cpu_handlers | _native.cuda_handlers
    ours = (target_name(name, preloads) for name in names for preloads in (False, True))
    targets = PARTITIONED_TARGET, *ours, *sorted(foreign_targets)
    return [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]


def require_kernels(op_name: str, *platforms: str) -> None:
    if "cuda" in platforms and not _native.cuda_handlers:
        raise RuntimeError(
            f"jax_gpuops ({op_name}) cannot run on a GPU, because this is a CPU-only build. "
            "Reinstall jax_gpuops on Linux without JAX_GPUOPS_CPU_ONLY set, or put the arrays on "
            "a CPU device."
        )
    if "cuda" in platforms:
        require_same_cuda("JAX's plugin", plugin_majors())
    for platform in platforms:
        require_platform(op_name, platform)


def cuda_extra() -> str:
    """The extra that goes with this build."""
    return f"cuda{_native.cuda_major or 13}"


def nvshmem_cure() -> str:
    return f"Install jax_gpuops with its nvshmem{'12' * (_native.cuda_major == 12)} extra."


def require_same_cuda(part: str, majors: Collection[int]) -> None:
    """A driver that suits the one may refuse the other's code, in the middle of a program."""
    if _native.cuda_major and majors and _native.cuda_major not in majors:
        raise RuntimeError(
            f"jax_gpuops is built for CUDA {_native.cuda_major}, but {part} is for CUDA "
            f"{min(majors)}. Install the build for CUDA {min(majors)} (see docs/building.md), or "
            f"this one with its {cuda_extra()} extra into a new environment."
        )


@functools.cache
def plugin_majors() -> set[int]:
    """The CUDA versions of JAX's installed plugins. Asking a back end would start it."""
    names = importlib.metadata.entry_points(group="jax_plugins").names
    return {int(found[1]) for name in names if (found := re.fullmatch(r"xla_cuda(\d+)", name))}


def require_platform(op_name: str, platform: str) -> None:
    if platform not in ("cpu", "cuda"):
        raise NotImplementedError(
            f"jax_gpuops ({op_name}) has kernels for CUDA and the CPU, but not for {platform}. "
            "Put the arrays on a CPU device, or use jax.numpy."
        )


def _jaxlib_ffi_version() -> list[int]:
    header = pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    return [int(part) for part in re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)]


def _register() -> None:
    # XLA rejects a handler with newer headers when it starts, and then none of JAX works.
    if _jaxlib_ffi_version() < _native.ffi_version:
        major, minor = _native.ffi_version
        raise ImportError(
            f"jaxlib {jaxlib.version.__version__} is older than the XLA FFI headers "
            f"({major}.{minor}) that jax_gpuops was built with. Upgrade jax and jaxlib, or "
            "reinstall jax_gpuops with pip's build isolation on."
        )
    for preloads in False, True:
        for name, handler in _native.cpu_handlers.items():
            jax.ffi.register_ffi_target(target_name(name, preloads), handler, platform="cpu")
        for name, handler in _native.cuda_handlers.items():
            default = _native.cuda_preload_handler if preloads else None
            if prepare := _native.cuda_prepare_handlers.get(name, default):
                handler = {"prepare": prepare, "execute": handler}
            jax.ffi.register_ffi_target(target_name(name, preloads), handler, platform="CUDA")


_register()
