cpu_handlers: dict[str, object]
cuda_handlers: dict[str, object]
cuda_architectures: str
ffi_version: list[int]
longest_staged_slice: int
mad_to_std: float
largest_texture: tuple[int, int]
longest_image_side: int
texture_alignment: int
most_bin_bits: int
relay_bytes: int
most_listed_dimensions: int
shortest_select_span: int

def as_decimal(value: float, /) -> float: ...
def live_texture_count() -> int: ...
def explain_cuda_status(status: int, /) -> str: ...
