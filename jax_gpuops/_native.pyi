from typing import Any

cpu_handlers: dict[str, object]
cuda_handlers: dict[str, object]
cuda_prepare_handlers: dict[str, object]
cuda_preload_handler: object
headers: dict[str, str]
constants: dict[str, Any]
choices: dict[str, list[str]]
unsigned_kind: int
signed_kind: int
float_kind: int
cuda_architectures: str
cuda_major: int | None
ffi_version: list[int]

def as_decimal(value: float, /) -> float: ...
def instruction_set() -> str: ...
def live_texture_count() -> int: ...
def unloaded_kernel_count() -> int: ...
def explain_cuda_status(status: int, /) -> str: ...
def step_sizes(bin_bits: int, devices: int) -> list[int]: ...
