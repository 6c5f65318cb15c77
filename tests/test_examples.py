"""The examples and the benchmark run as a user would run them."""

import inspect
import json
import math
import pathlib
import re
import runpy

import jax
import pytest

import jax_gpuops
import ranks
from jax_gpuops import testing

ROOT = pathlib.Path(__file__).parents[1]
FOUR_DEVICES = "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"


def as_four_ranks(example):
    joined = f"import ranks, runpy; ranks.join(); runpy.run_path('{example}', run_name='__main__')"
    return ranks.launch(4, ["-c", joined], PYTHONPATH=ranks.PYTHONPATH)


def test_bright_sources(tmp_path):
    picture = tmp_path / "sources.png"
    output = ranks.run_python(ROOT / "examples/bright_sources.py", "--output", picture).stdout
    count = int(re.search(r"(\d+) objects, as SciPy finds", output)[1])
    assert len(picture.with_suffix(".csv").read_text().splitlines()) == count + 1 > 500
    assert all(f"on {device} " in output for device in jax.devices())
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["Explicit", "Auto"])
def test_find_bad_gradients(axes):
    example = ROOT / "examples/find_bad_gradients.py"
    lines = ranks.run_python(example, "--axes", axes).stdout.splitlines()
    assert [line for line in lines if "skipped" in line] == [
        "step 20: [1]['weights'][5, 17] is nan; skipped",
        "step 40: [0]['bias'][9] is 1e+06; skipped",
    ]
    first, *_, last = (float(line.split()[-1]) for line in lines if "loss" in line)
    assert last < first / 2


@pytest.mark.slow
def test_one_process_per_gpu():
    example = ROOT / "examples/one_process_per_gpu.py"
    output = ranks.run_python(example, "--processes", 3, "--share", XLA_FLAGS="").stdout
    kind = jax.devices()[0].device_kind
    assert all(
        f"rank {rank} on {kind}: 30 rejected in all, median 0.50" in output for rank in range(3)
    )


@pytest.mark.slow
def test_train_embedding():
    example = ROOT / "examples/train_embedding.py"
    outputs = [ranks.run_python(example, XLA_FLAGS=FOUR_DEVICES).stdout]
    if jax.default_backend() == "gpu":
        outputs += [ranks.run_python(example, **ranks.ON_THE_CPU).stdout, *as_four_ranks(example)]
    runs = re.findall(r"jax_gpuops.take on (\d): loss (.*), gradients (.*)", "".join(outputs))
    assert {devices for devices, *_ in runs} == {"1", "4"}
    assert len({digest for *_, digest in runs}) == 1
    assert float(runs[0][1]) < 1.5


@pytest.mark.slow
def test_roc_auc():
    example = ROOT / "examples/roc_auc.py"
    outputs = [ranks.run_python(example, XLA_FLAGS=FOUR_DEVICES).stdout]
    if jax.default_backend() == "gpu":
        outputs += as_four_ranks(example)
    assert all("AUC 0.85" in output and "exactly SciPy's" in output for output in outputs)


@pytest.mark.slow
def test_stack_frames(tmp_path):
    picture = tmp_path / "stack.png"
    example = ROOT / "examples/stack_frames.py"
    output = ranks.run_python(example, "--side", 128, "--output", picture).stdout
    rejected, matching = map(float, re.findall(r"([\d.]+)%", output))
    assert rejected > 95
    assert matching > 99
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_stack_frames_leaves_bad_pixels_out_with_no_float_copy():
    example = runpy.run_path(ROOT / "examples/stack_frames.py")
    frames, shifts, bad, _ = example["expose"](64)
    compiled = example["stack"].lower(frames, shifts, bad).compile()
    floats = re.findall(r"f(?:16|32|64)\[([\d,]+)\]", compiled.as_text())
    assert max(math.prod(map(int, shape.split(","))) for shape in floats) == bad.size
    # The bad columns saturate in so many frames that a clip alone would keep them.
    assert compiled(frames, shifts, bad)[0].max() < example["BIAS"] + 2 * example["GAIN"]
    assert compiled(frames, shifts, bad & False)[0].max() > example["BIAS"] + 2 * example["GAIN"]


@pytest.mark.slow
@pytest.mark.astropy
def test_subtract_background(tmp_path):
    picture = tmp_path / "background.png"
    output = ranks.run_python(ROOT / "examples/subtract_background.py", "--output", picture).stdout
    assert len(re.findall(r" ms, (?:the same as|within 1e-06 of) (?:scipy|astropy)", output)) == 5
    hot, sources = map(int, re.findall(r"(\d+) (?:hot|sources)", output))
    assert 700 < hot < 800
    assert sources > 100
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_prune_and_sample(tmp_path):
    picture = tmp_path / "pruning.png"
    arguments = ROOT / "examples/prune_and_sample.py", "--width", 5, "--output", picture
    # With LLVM's optimiser off, plain JAX's sharded cumsum would take a minute.
    output = ranks.run_python(*arguments, XLA_FLAGS=FOUR_DEVICES.split()[0]).stdout
    assert "kept 16,404 of 164,040" in output
    assert output.count("same") == 4
    ours, plain = map(int, re.findall(r"(\d+) B", output.replace(",", ""))[:2])
    assert 3 * ours <= plain
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["threshold", "rms_norm", "adam"])
def test_a_kernel_of_ones_own(name):
    example = ROOT / f"examples/kernels/{name}.py"
    outputs = [ranks.run_python(example, XLA_FLAGS=FOUR_DEVICES).stdout]
    if jax.default_backend() == "gpu":
        outputs += as_four_ranks(example)
    assert f"{name} is right in {len(testing.CONTEXTS)} contexts" in outputs[-1]
    for output in outputs:
        losses = [float(loss) for loss in re.findall(r"loss (.*)", output)]
        assert name == "threshold" or losses[-1] < losses[0] / 10


API_PAGES = ["docs/api.md", *sorted(ROOT.glob("docs/api/*.md"))]


def code_of(pages):
    text = "".join((ROOT / page).read_text() for page in pages)
    return "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


@pytest.mark.parametrize(
    "pages", [["README.md", "docs/recipes.md"], ["docs/own-kernels.md"], API_PAGES]
)
def test_the_docs_print_what_they_say(pages):
    code = code_of(pages)
    promised = re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)
    printed = ranks.run_python("-c", code).stdout.splitlines()
    assert printed
    assert [re.findall(r"-?\w[\w.]*", line) for line in printed] == [
        re.findall(r"-?\w[\w.]*", line) for line in promised
    ]


def test_each_function_has_an_example():
    functions = {
        name for name in jax_gpuops.__all__ if inspect.isfunction(getattr(jax_gpuops, name))
    }
    assert set(re.findall(r"ops\.(\w+)\(", code_of(API_PAGES))) == functions


# In a process of its own, which `distributed.initialize` must be the first to use.
DOCSTRINGS = """
import doctest, inspect, jax, jax_gpuops, numpy as np
members = [getattr(jax_gpuops, name) for name in ["distributed", *jax_gpuops.__all__]]
members += [getattr(own, name) for own in members if inspect.ismodule(own) for name in own.__all__]
firsts = jax_gpuops.distributed.initialize, jax_gpuops.nvshmem.initialize
functions = dict.fromkeys([*firsts, *filter(inspect.isfunction, members)])
runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
for function in functions:
    names = {"jax": jax, "jax_gpuops": jax_gpuops, "np": np}
    test = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__name__, None, 0)
    assert any(f".{function.__name__}(" in own.source for own in test.examples), function
    if function not in vars(jax_gpuops.nvshmem).values() or jax.default_backend() == "gpu":
        assert not runner.run(test).failed
print(len(functions))
"""


def test_each_docstring_has_an_example_that_prints_what_it_says():
    assert int(ranks.run_python("-c", DOCSTRINGS, JAX_LOCAL_DEVICE_IDS="0").stdout) > 35


def test_the_links_of_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, anchor)


@pytest.mark.exhaustive
def test_benchmark_writes_its_reports(tmp_path):
    arguments = "--only", "^mask, eager|^add", "--output", tmp_path
    ranks.run_python(ROOT / "benchmarks/run.py", *arguments, JAX_PLATFORMS="cpu")
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".md", ".png"]
    jobs = json.loads((tmp_path / "benchmark-cpu.json").read_text())["jobs"]
    assert [job["right"] for job in jobs] == [True, True]


SHOWN_JOBS = """
import harness, sys
harness.on_gpu = lambda: sys.argv[1] == "GPU"
import page, run
names = {page.bare(name) for suite in run.SUITES for name, _ in suite()}
assert not (unknown := page.shown_jobs(sys.argv[1]) - names), unknown
print(len(page.shown_jobs(sys.argv[1])))
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["GPU", "CPU"])
def test_the_benchmark_has_each_job_that_the_docs_show(device):
    environment = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": f"{ROOT}/benchmarks:{ranks.PYTHONPATH}"}
    assert int(ranks.run_python("-c", SHOWN_JOBS, device, **environment).stdout) > 20


@pytest.mark.exhaustive
def test_the_page_takes_all_its_figures_from_a_run_or_none(tmp_path):
    def page(*rows):
        table = "| job | jax_gpuops | jnp | other |", "| --- | --- | --- | --- |", *rows
        return "## GPU\n## CPU\n" + "".join(f"{line}\n" for line in table)

    def refreshed(text):
        (tmp_path / "performance.md").write_text(text)
        arguments = ROOT / "benchmarks/page.py", "--results", tmp_path, "--docs", tmp_path
        process = ranks.run_python(*arguments, check=False, JAX_PLATFORMS="cpu")
        return process.returncode, (tmp_path / "performance.md").read_text()

    times = {"jax_gpuops": 0.12345, "NumPy": 3051}
    job = {"job": "sweep: a (7 rounds)", "right": True, "floor_ms": None, "ms": times}
    (tmp_path / "benchmark-cpu.json").write_text(json.dumps({"jobs": [job]}))
    old = "| a (2 rounds) | 1 | | NumPy: 2 |"
    assert refreshed(page(old)) == (0, page("| a (7 rounds) | 0.123 | | NumPy: 3050 |"))
    for lacking in page(old, "| b | 1 | | |"), page("| a | 1 | 2 | |"):
        assert refreshed(lacking) == (2, lacking)


@pytest.mark.exhaustive
def test_the_table_of_sharding_costs_has_the_documented_rows():
    def labels(text):
        return re.findall(
            r"^\| [\w ]* \| (?:jax_gpuops|jnp) \|(?= [\d.]+ \w*B;)", text, re.MULTILINE
        )

    printed = ranks.run_python(ROOT / "benchmarks/sharding_cost.py", **ranks.ON_THE_CPU).stdout
    assert labels(printed) == labels((ROOT / "docs/performance.md").read_text()) != []
