"""NumPy's and astropy's own tests, run on this library by tests/support/peer_suites.py."""

import pathlib
import re

import pytest

import peer_suites
import ranks

PAGE = pathlib.Path(__file__).parents[2] / "docs/differences.md"
NUMPYS = "numpy.lib.tests.test_function_base", "numpy.lib.tests.test_nanfunctions"


def run(tmp_path, *arguments):
    """Away from our own settings, and with x64 off."""
    options = (
        "-p",
        "peer_suites",
        "-p",
        "no:cacheprovider",
        "--rootdir",
        tmp_path,
        "-c",
        "/dev/null",
    )
    process = ranks.run_python(
        *("-m", "pytest", "-q", *options, "--pyargs", *arguments),
        check=False,
        PYTHONPATH=ranks.PYTHONPATH,
    )
    counts = re.findall(r"(\d+) (passed|failed|xfailed|error)", process.stdout.splitlines()[-1])
    return {outcome: int(count) for count, outcome in counts}, process.stdout[-9000:]


@pytest.mark.exhaustive
def test_numpys_quantile_tests(tmp_path):
    counts, output = run(tmp_path, *NUMPYS, "-k", "Percentile or Quantile or Median")
    assert counts.keys() == {"passed", "xfailed"}, output
    assert counts["passed"] > 800
    assert counts["xfailed"] < 210


@pytest.mark.exhaustive
@pytest.mark.astropy
def test_astropys_clipping_tests(tmp_path):
    counts, output = run(tmp_path, "astropy.stats.tests.test_sigma_clipping")
    assert counts.keys() == {"passed", "xfailed"}, output
    assert counts["passed"] > 50
    assert counts["xfailed"] < 10


@pytest.mark.exhaustive
def test_a_wrong_median_fails_numpys_tests(tmp_path):
    (tmp_path / "wrong.py").write_text("import jax_gpuops as o\no.median = o.mad_std\n")
    arguments = "-p", "wrong", NUMPYS[0], "-k", "TestMedian and test_basic"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "PYTHONPATH", f"{tmp_path}:{ranks.PYTHONPATH}")
        assert run(tmp_path, *arguments)[0].keys() == {"failed"}


@pytest.mark.parametrize("words", peer_suites.DIFFERENCES)
def test_each_excused_failure_has_a_row_in_the_docs(words):
    assert any(line.startswith("|") and words in line for line in PAGE.read_text().splitlines())
