"""Every op in every context of `testing.check_op`."""

from cases import SHAPE, each_case, each_context
from jax_gpuops import testing


@each_case
@each_context
def test_context(case, context):
    splits_slices = any(word in context for word in ("mesh", "partly manual", "sharded export"))
    # Odd sizes leave the slices of a scan unaligned.
    shape = SHAPE if splits_slices else {"rows": 7, "columns": 9}
    if context == "uneven shards":
        shape = {name: extent - 1 for name, extent in SHAPE.items()}
    first, *more = (case.arguments(seed=seed, **shape) for seed in range(4))
    ran = testing.check_op(
        case.op,
        case.oracle,
        *first,
        contexts=[context],
        more_samples=more,
        rtol=0,
        atol=case.tolerance,
        exchanged=case.exchanged,
        trades_slices=case.trades_slices,
        spare=case.spare,
    )
    assert ran == [context]
