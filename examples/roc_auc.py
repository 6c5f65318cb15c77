"""The exact area under the ROC curve of sharded scores, with no bins and no gather.

That area is the chance that a positive scores above a negative, and so follows from the sum of the
positives' ranks. The scores are bfloat16, as a model gives them, so that many tie.
"""

import argparse
import fractions
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

import jax_gpuops


@jax.jit
def twice_the_wins(scores: jax.Array, is_positive: jax.Array) -> Any:
    """Over all pairs of a positive and a negative. A tie is half a win."""
    twice = (2 * jax_gpuops.rankdata(scores)).astype(np.int64)
    positives = is_positive.sum()
    return twice.sum(where=is_positive) - positives * (positives + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-device", type=int, default=2**18, help="the scores on each device")
    size = parser.parse_args().per_device * jax.device_count()
    # Sums of ranks need 64 bits.
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    is_positive = rng.random(size) < 0.02
    scores = (rng.standard_normal(size) + 1.5 * is_positive).astype(jnp.bfloat16)
    pairs = int(is_positive.sum()) * int((~is_positive).sum())

    sharding = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("scores",)), jax.P("scores"))
    wins = twice_the_wins(*jax.device_put((scores, is_positive), sharding))
    area = fractions.Fraction(int(wins), 2 * pairs)
    print(f"{size:,} scores on {jax.device_count()} devices: AUC {float(area):.12f}")

    wide = scores.astype(np.float64)
    statistic = scipy.stats.mannwhitneyu(wide[is_positive], wide[~is_positive]).statistic
    agrees = area == fractions.Fraction(statistic) / pairs
    print("It is exactly SciPy's." if agrees else f"SciPy finds {statistic / pairs:.12f}.")


if __name__ == "__main__":
    main()
