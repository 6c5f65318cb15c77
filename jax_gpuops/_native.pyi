cpu_handlers: dict[str, object]
cuda_handlers: dict[str, object]
cuda_architectures: str
ffi_version: list[int]
most_listed_dimensions: int
shortest_select_span: int

def explain_cuda_status(status: int, /) -> str: ...
