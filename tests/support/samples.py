"""Test data, from seeds and from Hypothesis."""

import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

FLOATS = [np.dtype(dtype) for dtype in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)]
FLOAT8 = [np.dtype(dtype) for dtype in (jnp.float8_e4m3fn, jnp.float8_e5m2)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = FLOATS + INTEGERS
NARROW = [dtype for dtype in DTYPES if dtype.itemsize <= 2]
# Kernels have one instance per width.
ONE_PER_WIDTH = [np.dtype(dtype) for dtype in (jnp.int8, jnp.bfloat16, jnp.float32, jnp.float64)]
METHODS = ["linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf", "hazen", "weibull"]
METHODS += ["averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"]
METHODS += ["median_unbiased", "normal_unbiased"]


def unsigned(dtype):
    return np.dtype(f"u{dtype.itemsize}")


def normal(shape, dtype=np.float32, seed=0, scale=1):
    return np.asarray(scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def scattered(image_shape, shape, seed=0):
    """Multiples of 1/8, in and around the image, so that every weight is exact."""
    random = np.random.default_rng(seed)
    return np.float32([random.integers(-8 * n - 20, 16 * n + 20, shape) for n in image_shape]) / 8


def special_values(dtype):
    """Zeros, extremes, subnormals and NaNs of both signs, with their neighbours."""
    top = 1 << (8 * dtype.itemsize - 1)
    anchors = [0, top - 1]
    if dtype in FLOATS + FLOAT8:
        values = np.array([1, np.inf, jnp.finfo(dtype).tiny], dtype)
        anchors += values.view(unsigned(dtype)).tolist()
    bits = {
        (a + step + sign) % (2 * top) for a in anchors for step in (-1, 0, 1) for sign in (0, top)
    }
    return np.array(sorted(bits), unsigned(dtype)).view(dtype)


def any_bits(dtype, count, seed=0):
    """Every value of a narrow dtype; the special ones and `count` others of a wide one."""
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(unsigned(dtype)).view(dtype)
    random = np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype)
    return np.concatenate([special_values(dtype), random])


def tricky(shape, dtype, seed=0):
    """Any bits, with many ties, zeros and NaNs."""
    dtype = np.dtype(dtype)
    rng, size = np.random.default_rng(seed), int(np.prod(shape))
    bits = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype)
    special = rng.choice(special_values(dtype).view(unsigned(dtype)), size)
    mixed = np.where(rng.random(size) < 0.2, special, bits.view(special.dtype))
    return mixed.view(dtype).reshape(shape)


def arrays(dtype, shape):
    """Arrays of arbitrary bit patterns, rich in special values and in small numbers."""
    notable = np.concatenate([special_values(dtype), np.arange(-4, 5).astype(dtype)])
    bits = st.sampled_from(notable.view(unsigned(dtype)).tolist()) | hnp.from_dtype(unsigned(dtype))
    return hnp.arrays(unsigned(dtype), shape, elements=bits).map(lambda array: array.view(dtype))


def shapes(min_dims=0):
    return hnp.array_shapes(min_dims=min_dims, max_dims=4, min_side=0, max_side=5)


def axes(rank):
    single = st.integers(-rank, rank - 1) if rank else st.nothing()
    return st.none() | single | hnp.valid_tuple_axes(rank)


@st.composite
def bounds(draw, shape):
    """A Python scalar, or an array of any dtype that broadcasts to `shape`."""
    if draw(st.booleans()):
        return draw(st.integers(-5, 5) | st.integers(-(2**63), 2**64 - 1) | st.floats())
    trailing = shape[draw(st.integers(0, len(shape))) :]
    own = tuple(extent if draw(st.booleans()) else 1 for extent in trailing)
    return draw(arrays(draw(st.sampled_from(DTYPES)), own))


@st.composite
def predicates(draw, min_dims=0):
    """The arguments x, center, radius and flag_nan."""
    shape = draw(shapes(min_dims))
    x = draw(arrays(draw(st.sampled_from(DTYPES)), shape))
    return x, draw(bounds(shape)), draw(bounds(shape)), draw(st.booleans())


# The shapes of x, center and radius, chosen to reach every way of walking an array.
LAYOUTS = {
    "scalars": ((70_001,), (), ()),
    "long rows": ((5, 20_011), (5, 1), ()),
    "rows": ((301, 257), (301, 1), (301, 1)),
    "short rows": ((9001, 3), (), (9001, 1)),
    "columns": ((300, 512), (512,), ()),
    "odd columns": ((277, 1031), (1031,), (1031,)),
    "few columns": ((40_003, 3), (3,), ()),
    "few rows": ((35, 4999), (), (4999,)),
    "wide and tall images": ((2, 150, 4101), (2, 1, 4101), ()),
    "two rows": ((2, 8192), (8192,), ()),
    "columns of each image": ((5, 701, 13), (5, 1, 13), (13,)),
    "columns of small images": ((301, 9, 17), (301, 1, 17), ()),
    "channels": ((67, 11, 7, 7), (11, 1, 1), ()),
    "rows and columns": ((130, 259), (130, 1), (259,)),
    "elements": ((131, 257), (131, 257), ()),
    "alternating": ((3, 4) * 4, (3, 1) * 4, (1, 4) * 4),
}


def layout_arguments(name, dtype):
    x, center, radius = LAYOUTS[name]
    return (
        normal(x, dtype, seed=1, scale=20),
        normal(center, seed=2, scale=10),
        np.abs(normal(radius, seed=3, scale=10)) + np.float32(10),
    )


# Slice lengths on both sides of each switch between kernels, for 32-bit and 64-bit keys.
LENGTHS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 24, 25, 32, 33, 48, 49, 64, 65, 128, 129, 256, 257, 1024]
LENGTHS += [1025, 4097, 8192, 8193, 16384, 16385, 32769, 65536, 65537, 2**18 - 1, 2**18]

# Data that defeats a histogram, a sample or a bracket.
DISTRIBUTIONS = {
    "normal": lambda noise: noise,
    "constant": lambda noise: np.full_like(noise, 0.1),
    "sorted": np.sort,
    "two values": lambda noise: np.arange(len(noise)) % 2 * 5.0,
    "few values": np.round,
    "heavy tails": lambda noise: noise / np.roll(noise, 1) ** 3,
    "periodic": lambda noise: np.resize(noise[:64], len(noise)),
    "far from zero": lambda noise: 1e4 + noise,
    "skewed": lambda noise: np.exp(2 * noise),
    "mostly NaN": lambda noise: np.where(np.roll(noise, 1) < 1, np.nan, noise),
}


def distributed(name, length, dtype=np.float32):
    with np.errstate(over="ignore"):
        return DISTRIBUTIONS[name](normal(length, np.float64)).astype(dtype)


def distributed_columns(length):
    return np.stack([distributed(name, length) for name in DISTRIBUTIONS], 1)


def random_shape(rng, bits, ranks=(2, 2, 3, 4)):
    """Of about 2^bits elements, which the dimensions share very unevenly."""
    shares = rng.dirichlet(np.ones(rng.choice(ranks)))
    return tuple(max(2, round(2 ** (share * bits))) for share in shares)
