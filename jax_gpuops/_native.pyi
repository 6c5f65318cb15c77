cpu_handlers: dict[str, object]
cuda_handlers: dict[str, object]
cuda_architectures: str
ffi_version: list[int]

def explain_cuda_status(status: int, /) -> str: ...
