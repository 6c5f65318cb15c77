"""A process's place in a job: from each launcher's variables, and under the real launchers."""

import os
import shutil
import subprocess
import sys

import pytest

import ranks
from jax_gpuops._core import jax_internals
from jax_gpuops._system import launchers
from jax_gpuops._system.launchers import Launch


def variables(text):
    return dict(pair.split("=", 1) for pair in text.split())


def srun(size, rank, local_rank):
    return variables(
        f"SLURM_STEP_NUM_TASKS={size} SLURM_NTASKS={size} SLURM_PROCID={rank} "
        f"SLURM_LOCALID={local_rank} SLURM_JOB_ID=4097 SLURM_STEP_NODELIST=node[07-09]"
    )


ALONE = Launch(None, 1, 0, None, True)
BESIDE_70 = "a:63558"
FROM_SLURM = "node07:61441"
GIVEN = {"JAX_COORDINATOR_ADDRESS": "b:1"}
OPEN_MPI = variables("OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_LOCAL_RANK=2")
PMI = variables("PMI_SIZE=4 PMI_RANK=3 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2")
PODS = variables("WORLD_SIZE=8 RANK=5 MASTER_ADDR=a MASTER_PORT=70")
TORCHRUN = PODS | {"LOCAL_RANK": "1"}


@pytest.fixture
def resolve(monkeypatch):
    # With mpi4py, JAX would ask an MPI library about these made-up jobs.
    monkeypatch.setitem(sys.modules, "mpi4py", None)

    def in_environment(environment, **given):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment)
            return launchers.resolve(Launch(**given), timeout=1)

    return in_environment


FOUND = {
    "no launcher": ({}, ALONE),
    "srun": (srun(4, 3, 1), Launch(FROM_SLURM, 4, 3, 1)),
    "a batch script": (
        variables("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0"),
        ALONE,
    ),
    "srun with PMI": (
        srun(4, 3, 1) | variables("PMI_SIZE=4 PMI_RANK=3"),
        Launch(FROM_SLURM, 4, 3, 1),
    ),
    "srun with WORLD_SIZE": (srun(4, 3, 1) | {"WORLD_SIZE": "4"}, Launch(FROM_SLURM, 4, 3, 1)),
    "Open MPI 4": (
        OPEN_MPI | {"OMPI_MCA_orte_hnp_uri": "8192.0;tcp://10.0.0.5:9"},
        Launch("10.0.0.5:61442", 8, 6, 2),
    ),
    "Open MPI inside Slurm": (srun(2, 1, 0) | OPEN_MPI | GIVEN, Launch("b:1", 8, 6, 2)),
    "MPICH": (PMI | GIVEN, Launch("b:1", 4, 3, 1)),
    "MPICH inside Slurm": (srun(2, 1, 0) | PMI, Launch(FROM_SLURM, 4, 3, 1)),
    "torchrun inside Slurm": (srun(2, 1, 0) | TORCHRUN, Launch(BESIDE_70, 8, 5, 1)),
    "torchrun of one inside MPICH": (
        PMI | TORCHRUN | variables("WORLD_SIZE=1 RANK=0 LOCAL_RANK=0"),
        Launch(BESIDE_70, 1, 0, 1, True),
    ),
    "torchrun on IPv6, with another port": (
        TORCHRUN | variables("MASTER_ADDR=::1 JAX_COORDINATOR_PORT=9"),
        Launch("[::1]:9", 8, 5, 1),
    ),
    "no LOCAL_RANK": (PODS, Launch(BESIDE_70, 8, 5)),
    "no LOCAL_RANK inside srun -n1": (srun(1, 0, 0) | PODS, Launch(BESIDE_70, 8, 5)),
    "MPICH inside one pod": (
        variables("WORLD_SIZE=1 RANK=0") | PMI | GIVEN,
        Launch("b:1", 4, 3, 1),
    ),
    "Kubeflow's TrainJob": (
        variables("JAX_NUM_PROCESSES=3 JAX_PROCESS_ID=2 JOB_COMPLETION_INDEX=2") | GIVEN,
        Launch("b:1", 3, 2),
    ),
    "Kubeflow's JAXJob": (
        variables("NUM_PROCESSES=3 PROCESS_ID=2 COORDINATOR_ADDRESS=worker-0 COORDINATOR_PORT=66"),
        Launch("worker-0:66", 3, 2),
    ),
    "srun -n1": (srun(1, 0, 0), ALONE),
    "srun on one node": (
        srun(4, 3, 3) | {"SLURM_STEP_NUM_NODES": "1"},
        Launch(FROM_SLURM, 4, 3, 3, True),
    ),
    "torchrun on one of Slurm's nodes": (
        srun(1, 0, 0) | TORCHRUN | variables("SLURM_STEP_NUM_NODES=1 LOCAL_WORLD_SIZE=4"),
        Launch(BESIDE_70, 8, 5, 1),
    ),
    "torchrun on one host": (
        TORCHRUN | {"LOCAL_WORLD_SIZE": "8"},
        Launch(BESIDE_70, 8, 5, 1, True),
    ),
    "MPICH on one host": (PMI | GIVEN | {"MPI_LOCALNRANKS": "4"}, Launch("b:1", 4, 3, 1, True)),
    "Open MPI on one host": (
        OPEN_MPI | GIVEN | {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"},
        Launch("b:1", 8, 6, 2, True),
    ),
    "a pod in no job": (variables("KUBERNETES_SERVICE_HOST=k NUM_PROCESSES=8"), ALONE),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("environment", "expected"), FOUND.values(), ids=FOUND)
def test_what_a_launcher_tells(resolve, environment, expected):
    assert resolve(environment) == expected


@pytest.mark.parametrize(
    ("environment", "given", "expected"),
    [
        (srun(1, 0, 0), {"address": "c:2", "size": 4, "rank": 3}, Launch("c:2", 4, 3)),
        (srun(1, 0, 0), {"address": "c:2", "size": 4, "rank": 0}, Launch("c:2", 4, 0)),
        (TORCHRUN, {"size": 8, "rank": 5}, Launch(BESIDE_70, 8, 5, 1)),
        (TORCHRUN, {"rank": 2}, Launch(BESIDE_70, 8, 2)),
        (TORCHRUN, {"size": 8, "local_rank": 3}, Launch(BESIDE_70, 8, 5, 3)),
        (TORCHRUN, {"size": 1}, Launch(None, 1, 0, 1, True)),
        ({"WORLD_SIZE": "8"}, {"size": 1}, ALONE),
        (PMI, {"address": "c:2"}, Launch("c:2", 4, 3, 1)),
    ],
)
def test_arguments_beat_the_launcher_as_a_set(resolve, environment, given, expected):
    assert resolve(environment, **given) == expected


@pytest.mark.parametrize(
    ("environment", "given", "message"),
    [
        (PMI, {}, "one of 4 processes.* Set JAX_COORDINATOR_ADDRESS"),
        (OPEN_MPI | {"OMPI_VERSION": "5.0.7"}, {}, "Set JAX_COORDINATOR_ADDRESS"),
        (variables("WORLD_SIZE=2 RANK=0"), {}, "Set JAX_COORDINATOR_ADDRESS"),
        ({"WORLD_SIZE": "2"}, {}, "WORLD_SIZE=2 shows .* Set RANK,"),
        (srun(1, 0, 0) | {"RANK": "1"}, {}, "RANK=1 shows .* Set WORLD_SIZE,"),
        ({"LOCAL_RANK": "1"}, {}, "Set WORLD_SIZE and RANK"),
        (variables("PMI_ID=0 MPI_LOCALNRANKS=2"), {}, "Set JAX_NUM_PROCESSES and JAX_PROCESS_ID"),
        ({"JOB_COMPLETION_INDEX": "1"}, {}, "Set JAX_NUM_PROCESSES and JAX_PROCESS_ID"),
        (GIVEN, {}, "num_processes must be given"),
        (srun(1, 0, 0), {"size": 2}, "process_id must be given"),
        (PMI | {"JAX_COORDINATOR_ADDRESS": "b"}, {}, "JAX_COORDINATOR_ADDRESS must look like"),
        (TORCHRUN | {"JAX_COORDINATOR_PORT": "65536"}, {}, "MASTER_PORT must look like"),
        (TORCHRUN | {"RANK": "one"}, {}, "RANK must be a whole number, but is 'one'"),
    ],
)
def test_what_is_missing_is_named(resolve, environment, given, message):
    with pytest.raises(ValueError, match=message):
        resolve(environment, **given)


def test_the_coordinators_port_is_no_neighbouring_jobs():
    masters = range(29000, 33000)
    ports = set(map(launchers.port_beside, masters))
    assert len(ports) == len(masters)
    assert ports.isdisjoint(range(61000))
    assert all(launchers.port_beside(port) != port for port in range(2**16))


def test_any_other_launcher_that_jax_knows(resolve, monkeypatch):
    types = jax_internals.cluster_types()
    assert {"OmpiCluster", "SlurmCluster", "K8sCluster"} <= {each.__name__ for each in types}
    (kubernetes,) = (each for each in types if each.__name__ == "K8sCluster")
    monkeypatch.setattr(kubernetes, "is_env_present", lambda: True)
    monkeypatch.setattr(kubernetes, "get_process_count", lambda: 3)
    monkeypatch.setattr(kubernetes, "get_coordinator_address", lambda timeout, port: "job-0:5")
    assert resolve({"JOB_COMPLETION_INDEX": "2"}) == Launch("job-0:5", 3, 2)


SCRIPT = """
import os, fake_driver, jax
from jax_gpuops import distributed
fake_driver.FakeDriver().install_beside_jax_on_the_cpu()
distributed.initialize(timeout=120)
distributed.barrier()
gpu = jax.config.read("jax_cuda_visible_devices")
os.write(1, f"rank {jax.process_index()} of {jax.process_count()} on {gpu}\\n".encode())
"""
COMMANDS = {
    "Open MPI": "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo",
    "MPICH": "mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo",
}
# Each launcher listens on every interface, whatever it is told, so it gets a network of loopback.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]


def start_two(launcher, **environment):
    program, *options = COMMANDS[launcher].split()
    if not shutil.which(program):
        pytest.skip(f"needs {program}, from Debian's openmpi-bin or mpich")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs ip, from Debian's iproute2, and the right to make a network namespace")
    return subprocess.run(
        [*ISOLATED, program, *options, "-n", "2", sys.executable, "-c", SCRIPT],
        env=os.environ | ranks.ON_THE_CPU | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=ranks.TIMEOUT,
    )


@pytest.mark.mpi
@pytest.mark.parametrize("launcher", COMMANDS)
def test_a_real_launcher_makes_one_job_with_a_gpu_for_each_rank(launcher):
    process = start_two(launcher, JAX_COORDINATOR_ADDRESS="127.0.0.1:29400")
    assert process.returncode == 0, process.stderr
    assert sorted(process.stdout.splitlines()) == ["rank 0 of 2 on 0", "rank 1 of 2 on 1"]


@pytest.mark.mpi
@pytest.mark.parametrize("launcher", COMMANDS)
def test_a_real_launcher_with_no_coordinator_given(launcher):
    process = start_two(launcher)
    about = subprocess.run([COMMANDS[launcher].split()[0], "--version"], capture_output=True)
    # Up to version 4, Open MPI tells its ranks where mpirun is.
    if b"(OpenRTE)" in about.stdout or b"(Open MPI) 4" in about.stdout:
        assert process.stdout.count("of 2") == 2, process.stderr
    else:
        assert process.returncode != 0
        assert "Set JAX_COORDINATOR_ADDRESS" in process.stderr
