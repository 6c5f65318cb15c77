"""The ops that the contract tests run. A new op needs an entry in CASES."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
import pytest

import checks
import jax_gpuops
import oracles
import samples
import user_kernels
from jax_gpuops import testing

DEVICES = jax.device_count()
# The shape of x in the sharded tests, large enough for a median to be found from histograms.
SHAPE = {"rows": 256, "columns": 384}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    op: Callable
    oracle: Callable
    # One string per argument: "r" if it spans x's rows, "c" if it spans its columns.
    spans: tuple[str, ...] = ("rc",)
    # Whether the result has x's shape and sharding.
    elementwise: bool = False
    # The most elements that a collective other than an all-to-all may carry.
    exchanged: int = 0
    # Whether its slices are so short that a shard of them moves by all-to-all.
    trades_slices: bool = False
    # The room that the messages of a sharded sort have beyond a shard.
    spare: int = 0
    # How many rows or columns may cross, which on thin shards is more than either of those.
    border: int = 0
    stops_gradients: bool = False
    # Whether its float results come from sums, whose order depends on the sharding.
    sums_floats: bool = False
    # For an op that rounds in float32, where its oracle does not.
    tolerance: float = 0

    def assert_matches(self, actual, expected):
        compare = functools.partial(np.testing.assert_allclose, rtol=0, atol=self.tolerance)
        checks.assert_matches(
            actual, expected, compare if self.tolerance else np.testing.assert_array_equal
        )

    def arguments(self, rows=6, columns=10, seed=0, middle=()):
        """The first `middle` dimension goes with the rows, and the second with the columns."""
        shape, owners = (rows, *middle, columns), ("r", *"rc"[: len(middle)], "c")
        return [
            samples.normal(
                tuple(n if owner in spans else 1 for n, owner in zip(shape, owners, strict=True)),
                seed=(seed, i),
            )
            for i, spans in enumerate(self.spans)
        ]


def with_bounds(name, *, keywords=None, **options):
    """Cases for an op that takes x, center and radius."""
    op, oracle = (
        functools.partial(getattr(module, name), **(keywords or {}))
        for module in (jax_gpuops, oracles)
    )
    label = "-".join([name, *(f"{key}={value}" for key, value in (keywords or {}).items())])
    return [
        Case(
            f"{label}-scalars",
            lambda x: op(x, 0.25, 1),
            lambda x: oracle(x, 0.25, 1),
            **options,
        ),
        Case(
            f"{label}-arrays",
            lambda x, center, radius: op(x, center, abs(radius)),
            lambda x, center, radius: oracle(x, center, abs(radius)),
            spans=("rc", "r", "c"),
            **options,
        ),
    ]


def of_both(name, call, **options):
    """A case that applies `call` to the op and to its oracle alike."""
    op, oracle = (
        functools.partial(call, getattr(module, name)) for module in (jax_gpuops, oracles)
    )
    return Case(name, op, oracle, **options)


IMAGE = samples.normal((7, 9), scale=9).round()
SIGNAL = (9 * np.sin(np.arange(60) / 5)).round()


def sample(op, y, x):
    return op(IMAGE.astype(y.dtype), [4 * y, 4 * x], 1, "mirror")


def sample_cubic(op, x, level):
    return op(SIGNAL.astype(x.dtype) * level.reshape(()), [32 * x], 3, "reflect")


def few(x):
    return 0 if 0 in x.shape else 3


def coarse(x):
    """With many ties."""
    return (2 * x).astype(np.int8).astype(x.dtype)


def labels(x):
    """From 0 to 3, and a few beyond."""
    return abs(1.5 * x.astype(np.float32)).astype(np.int32)


def looked_up(module, x, y):
    """Each element's segment's mean."""
    return module.take(module.segment_mean(x, labels(y) % 2, 2), labels(y) % 2)


def in_order(module, x, y):
    """The devices trade x's slices, and share y's one."""
    return module.sort(x, 0, descending=True) - module.sort(y, -1)


def ranked(module, x, y):
    ranks = module.rankdata(coarse(x), axis=-1) + module.rankdata(y, "dense", axis=-1)
    return ranks + 1000 * module.argsort(y).astype(ranks.dtype)


def of_modules(name, call, **options):
    return Case(name, *(functools.partial(call, own) for own in (jax_gpuops, oracles)), **options)


LISTED = 3 * DEVICES
CANDIDATES = DEVICES * LISTED
HISTOGRAMS = 4100
# Two columns of the tallest shard in the tests. test_halos.py has the exact sizes.
HALO = 2 * 2**12
ROUTED = {"exchanged": HISTOGRAMS, "trades_slices": True}
EDGES = np.float32([-1, 0, 0, 0.5, 2])

CASES = [
    of_both("add_vectors", lambda op, a, b: op(a, b), spans=("rc", "rc"), elementwise=True),
    *with_bounds("notnear_center", elementwise=True),
    *with_bounds("notnear_count", exchanged=1),
    with_bounds("notnear_count", keywords={"axis": 0}, exchanged=SHAPE["columns"])[1],
    with_bounds("notnear_count", keywords={"axis": 1}, exchanged=SHAPE["rows"])[0],
    *with_bounds("notnear_select", keywords={"size": LISTED}, exchanged=CANDIDATES),
    of_both("nonzero", lambda op, x: op(x > 1.5, size=LISTED, fill_value=-1), exchanged=CANDIDATES),
    of_both(
        "flatnonzero",
        lambda op, x: op(x * (x > 2.5).astype(x.dtype), size=LISTED),
        exchanged=CANDIDATES,
    ),
    of_both(
        "tree_notnear_count",
        lambda op, *leaves: op(leaves, 0.25, 1),
        spans=("rc", "r", "c"),
        exchanged=3,
    ),
    of_both("median", lambda op, x: op(x), exchanged=HISTOGRAMS),
    of_both(
        "nanpercentile",
        lambda op, x: op(x, [9, 80], 0),
        exchanged=2 * SHAPE["columns"],
        trades_slices=True,
    ),
    of_both(
        "quantile",
        lambda op, x, q: op(x, abs(q.reshape(())) % 1, method="lower"),
        spans=("rc", ""),
        exchanged=HISTOGRAMS,
    ),
    dataclasses.replace(
        of_both(
            "quantile",
            lambda op, x, flags: op(x, [0.2, 0.5, 0.9], where=flags > -1, absolute=True),
            spans=("rc", "c"),
            exchanged=HISTOGRAMS,
        ),
        name="quantile-where",
    ),
    dataclasses.replace(
        of_both(
            "quantile",
            lambda op, x, w: op(x, 0.4, method="inverted_cdf", weights=1 + 3 * (w > 0).astype(int)),
            spans=("rc", "rc"),
            exchanged=HISTOGRAMS,
        ),
        name="quantile-weights",
    ),
    of_both(
        "map_coordinates",
        sample,
        spans=("rc", "c"),
        elementwise=True,
        tolerance=1e-5,
    ),
    Case(
        "map_coordinates-cubic",
        functools.partial(sample_cubic, jax_gpuops.map_coordinates),
        functools.partial(sample_cubic, oracles.map_coordinates),
        spans=("rc", ""),
        elementwise=True,
        exchanged=SIGNAL.size,
        tolerance=1e-4,
    ),
    of_both(
        "median_filter",
        lambda op, x, cval: op(x, (3, 4), axes=(0, -1), mode="constant", cval=cval.reshape(())),
        spans=("rc", ""),
        elementwise=True,
        exchanged=HALO,
    ),
    of_both(
        "mad_filter",
        lambda op, x, flags: op(x, None, np.tri(3), origin=(1, 0), axes=(0, -1), where=flags > -2),
        spans=("rc", "c"),
        elementwise=True,
        exchanged=HALO + 4,
    ),
    of_both(
        "rolling_quantile",
        lambda op, x: op(x, 34, 0.25, min_periods=1),
        elementwise=True,
        exchanged=HALO + 2**11,
        spare=HALO + 2**11,
        border=9,
    ),
    of_both(
        "label",
        lambda op, x: op(x > 0.25, np.ones((3, 3)), axes=(0, -1)),
        exchanged=HALO,
        border=2 * DEVICES,
    ),
    of_both(
        "measure",
        lambda op, x, y: op(labels(y) % 3, 2, x, axes=(0, -1)),
        spans=("rc", "rc"),
        exchanged=12,
    ),
    of_both("mad_std", lambda op, x: op(x), exchanged=HISTOGRAMS),
    of_both(
        "sigma_clip",
        lambda op, x: op(x, 1.5),
        exchanged=HISTOGRAMS,
        stops_gradients=True,
        sums_floats=True,
    ),
    dataclasses.replace(
        of_both(
            "sigma_clip",
            lambda op, x, flags: op(x, 1.25, axis=1, where=flags > -1.5),
            spans=("rc", "rc"),
            exchanged=SHAPE["rows"],
            trades_slices=True,
            stops_gradients=True,
            sums_floats=True,
        ),
        name="sigma_clip-axis=1",
    ),
    of_both("top_k", lambda op, x: op(x, few(x), axis=None, absolute=True), exchanged=CANDIDATES),
    dataclasses.replace(
        of_both(
            "top_k",
            lambda op, x: op(x, few(x), axis=-1, largest=False),
            exchanged=SHAPE["rows"] * LISTED,
            trades_slices=True,
        ),
        name="top_k-axis=-1",
    ),
    of_both(
        "top_k_mask",
        lambda op, x, k: op(coarse(x), (20 + 9 * abs(k.reshape(()))).astype(int), axis=None),
        spans=("rc", ""),
        elementwise=True,
        exchanged=HISTOGRAMS,
    ),
    of_both(
        "tree_top_k_mask",
        lambda op, x, b: op([coarse(x), coarse(b)], 13 * few(x), absolute=True),
        spans=("rc", "c"),
        exchanged=HISTOGRAMS,
    ),
    of_both(
        "tree_quantile",
        lambda op, x, b: op([x, b, np.int8([1, -2])], [0.3, 0.9], absolute=True),
        spans=("rc", "c"),
        exchanged=HISTOGRAMS,
    ),
    of_both(
        "histogram",
        lambda op, x, flags: op(x, 8, where=flags > -1),
        spans=("rc", "c"),
        exchanged=max(8, 2 * DEVICES),
        stops_gradients=True,
    ),
    of_both("bincount", lambda op, x: op((3 * x).astype(np.int16), length=5), exchanged=5),
    of_both(
        "segment_sum",
        lambda op, x, y: op(x, labels(y), 3),
        spans=("rc", "rc"),
        exchanged=6,
    ),
    of_both(
        "segment_max", lambda op, x, y: op(x, labels(y) % 2, 2), spans=("rc", "rc"), exchanged=4
    ),
    of_modules("take", looked_up, spans=("rc", "rc"), exchanged=6),
    of_modules("sort", in_order, spans=("rc", "c"), elementwise=True, **ROUTED),
    of_modules("rankdata", ranked, spans=("rc", "c"), **ROUTED),
    Case(
        "searchsorted",
        lambda x: jax_gpuops.searchsorted(EDGES, x),
        lambda x: oracles.searchsorted(EDGES, x),
        elementwise=True,
    ),
    Case(
        "unique",
        lambda x: jax_gpuops.unique(x, True, False, True, size=few(x)),
        lambda x: [oracles.unique(x, few(x))[i] for i in (0, 1, 3)],
        exchanged=CANDIDATES,
    ),
    of_both(
        "segment_median",
        lambda op, x, y: op(x, labels(y) % 2, 2),
        spans=("rc", "rc"),
        spare=4 * DEVICES**2,
        **ROUTED,
    ),
    of_both(
        "top_p_mask",
        lambda op, x, p: op(abs(x), abs(p.reshape(())) % 1, axis=None),
        spans=("rc", ""),
        elementwise=True,
        exchanged=HISTOGRAMS,
    ),
    of_both(
        "histogram2d",
        lambda op, w, x, y: op(x, y, np.float32([-2, 0, 1, 3]), weights=w)[0],
        spans=("rc", "rc", "rc"),
        exchanged=18,
    ),
    Case(
        "kernels.elementwise",
        lambda x, low: user_kernels.between(x, low, 1),
        lambda x, low: (low <= x) & (x <= 1),
        spans=("rc", "c"),
        elementwise=True,
    ),
    Case(
        "kernels.reduction",
        lambda x, limit: user_kernels.count_above(x, limit, axis=0),
        lambda x, limit: (x > limit).sum(0),
        spans=("rc", "r"),
        exchanged=SHAPE["columns"],
    ),
    Case(
        "kernels.cuda",
        lambda x, limit: user_kernels.rises(x, limit.squeeze(-1), lag=2),
        lambda x, limit: (x > np.roll(x, 2, -1)) & (x > limit),
        spans=("rc", "r"),
        elementwise=True,
        trades_slices=True,
    ),
]

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
each_context = pytest.mark.parametrize(
    "context",
    [
        pytest.param(name, marks=[pytest.mark.sharded] * (name in testing.SHARDED_CONTEXTS))
        for name in testing.CONTEXTS
    ],
)


def loss(op, x, *others):
    """Smooth in each result, and never constant. It suits NumPy, and JAX's strict modes."""
    results = [leaf.astype(x.dtype) for leaf in jax.tree.leaves(op(x, *others))]
    return sum((leaf * (leaf + 1)).mean() for leaf in results) * (x * x).mean()


def oracle_loss(case, arguments, *moves):
    """The loss in float64, after each move of a step times a direction."""
    moved = [argument.astype(float) for argument in arguments]
    for step, direction in moves:
        moved = [a + step * d.astype(float) for a, d in zip(moved, direction, strict=True)]
    return loss(
        (lambda *_: case.oracle(*arguments)) if case.stops_gradients else case.oracle, *moved
    )


# JAX's settings that turn something implicit into an error.
STRICT_MODES = {
    "dtype promotion": lambda: [jax.numpy_dtype_promotion("strict")],
    "rank promotion": lambda: [jax.numpy_rank_promotion("raise")],
    "transfer guard": lambda: [jax.transfer_guard("disallow")],
    "debug_nans": lambda: [jax.debug_nans(True), jax.disable_jit()],
    "compile time": lambda: [jax.ensure_compile_time_eval()],
}


@contextlib.contextmanager
def strict(*modes):
    with contextlib.ExitStack() as stack:
        for mode in modes:
            for setting in STRICT_MODES[mode]():
                stack.enter_context(setting)
        yield


def stack(results, axis=0):
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *results)


def batch_of(case, size, mapped=None, **shape):
    """Arguments with a leading batch dimension where `mapped`, and the results that they give."""
    members = [case.arguments(seed=seed, **shape) for seed in range(size)]
    mapped = mapped or [True] * len(case.spans)
    members = [[own[i] if m else members[0][i] for i, m in enumerate(mapped)] for own in members]
    arguments = [batch if m else batch[0] for batch, m in zip(stack(members), mapped, strict=True)]
    return arguments, stack([case.oracle(*member) for member in members])
