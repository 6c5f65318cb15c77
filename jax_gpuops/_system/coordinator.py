"""Joins JAX's coordination service, and exchanges small messages through its key-value store."""

import collections
import errno
import ipaddress
import json
import math
import os
import socket
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax

from jax_gpuops._core import jax_internals
from jax_gpuops._system.launchers import Launch, check_address

# JAX's default. A dead peer should be noticed well before a generous timeout.
_LONGEST_SILENCE = 100
# Python handles Ctrl-C only between waits.
_LONGEST_WAIT = 5
_LONGEST_LOOK_UP = 60
_one_exchange_at_a_time = threading.Lock()


def join(address: str, launch: Launch, timeout: int, bind_address: str | None) -> None:
    """This starts no back end, so the GPU can be chosen afterwards."""
    host, port = _split(address)
    bind_address = bind_address or os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    if not bind_address and launch.is_on_one_host and not _is_loopback(host):
        address = f"127.0.0.1:{port}"
    if not bind_address:
        bind_address = _listening_address(address, timeout) if launch.rank == 0 else address
    check_address("coordinator_bind_address", bind_address)
    if launch.rank == 0:
        _require_free(bind_address)
    jax.distributed.initialize(
        address,
        launch.size,
        launch.rank,
        cluster_detection_method="deactivate",
        initialization_timeout=timeout,
        heartbeat_timeout_seconds=min(timeout, _LONGEST_SILENCE),
        shutdown_timeout_seconds=timeout,
        coordinator_bind_address=bind_address,
    )


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listening_address(address: str, timeout: float) -> str:
    """The one that the peers were given, if this host knows what that is."""
    host, port = _split(address)
    if _is_loopback(host):
        return address
    found = _looked_up(host, min(timeout, _LONGEST_LOOK_UP))
    if not found or not all(each.is_loopback or each.is_link_local for each in found):
        return address
    # Debian gives a host's own name a loopback address, whatever other hosts find for it.
    warnings.warn(
        f"{host} is a loopback address on this host, and the peers may know it by any other, so "
        "the coordinator listens on every interface. To prevent that, give the coordinator's "
        "address as a number, or pass coordinator_bind_address.",
        RuntimeWarning,
        stacklevel=4,
    )
    return f"[::]:{port}"


def _looked_up(host: str, patience: float) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    """A pod's name may reach DNS only after the pod has started."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        try:
            return [ipaddress.ip_address(place[0]) for *_, place in socket.getaddrinfo(host, None)]
        except socket.gaierror:
            time.sleep(1)
    return []


def _require_free(address: str) -> None:
    """JAX crashes if it cannot listen, and shares a port that another job's coordinator has."""
    host, port = _split(address)
    try:
        places = socket.getaddrinfo(
            None if host == "::" else host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        errors = [error for family, *_, place in places if (error := _try_binding(family, place))]
        # It is no matter if the host lacks IPv6 or IPv4.
        for error in errors:
            if error.errno == errno.EADDRINUSE or len(errors) == len(places):
                raise error
    except OSError as error:
        raise RuntimeError(
            f"the coordinator cannot listen on port {port} of {host}: {error.strerror}. Give every "
            "process another coordinator_address, or JAX_COORDINATOR_ADDRESS. If that address is "
            "only forwarded to this host, pass one of its own as coordinator_bind_address."
        ) from None


def _try_binding(family: int, place: Any) -> OSError | None:
    try:
        with socket.socket(family) as probe:
            # As the coordinator does, so that connections which are closing do not count.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(place)
    except OSError as error:
        return error
    return None


def is_on_loopback() -> bool:
    """Whether the job is known to have one host."""
    address = jax_internals.coordination_state().coordinator_address
    return not address or _is_loopback(_split(address)[0])


def agree(call: str, timeout: float, prepare: Callable[[], Any]) -> list[Any]:
    """Returns each process's result of `prepare`, once all have come to `call`. Else all raise."""
    failure = result = None
    try:
        result = prepare()
    except Exception as error:
        failure = error
    report = [failure and [isinstance(failure, MemoryError), str(failure)], result]
    try:
        senders = exchange(f"{call}\n{json.dumps(report)}", timeout, call, calls_off=True)
    finally:
        if failure:
            raise failure
    calls: dict[str, list[int]] = collections.defaultdict(list)
    reports: dict[int, str] = {}
    for message, ranks in senders.items():
        theirs, _, text = message.partition("\n")
        calls[theirs] += ranks
        reports |= dict.fromkeys(ranks, text)
    if len(calls) > 1:
        listed = "; ".join(f"{sorted(ranks)} are at {own}" for own, ranks in calls.items())
        raise RuntimeError(f"every process must make the same call, but processes {listed}")
    problems, results = zip(*(json.loads(reports[rank]) for rank in sorted(reports)), strict=True)
    for rank, problem in enumerate(problems):
        if problem:
            kind = MemoryError if problem[0] else RuntimeError
            raise kind(f"{call} failed in process {rank}: {problem[1]}")
    return list(results)


def exchange(
    message: str, timeout: float, occasion: str, calls_off: bool = False
) -> dict[str, list[int]]:
    """Waits for a message from every process, and returns the ranks that sent each.

    The last to arrive collects them, so each process makes a fixed number of requests. One that
    times out still counts as having arrived, which JAX's own barrier would not allow. But if it
    `calls_off` the exchange, the late ones time out too.
    """
    state = jax_internals.coordination_state()
    if state.client is None:
        return {message: [0]}
    store, rank, size = state.client, state.process_id, state.num_processes
    with _one_exchange_at_a_time:
        number = store.key_value_increment(f"jax_gpuops/exchanges/{rank}", 1)
        folder = f"jax_gpuops/{number}"
        store.key_value_set(f"{folder}/messages/{rank}", message)
        if store.key_value_increment(f"{folder}/arrivals", 1) == size:
            senders = collections.defaultdict(list)
            for sender, theirs in sorted(_messages(store, folder).items()):
                senders[theirs].append(sender)
            _set_once(store, f"{folder}/senders", json.dumps(senders))
            # Every process has left the one before.
            store.key_value_delete(f"jax_gpuops/{number - 1}")
        if not (text := _wait_for(store, f"{folder}/senders", timeout)):
            late = sorted(set(range(size)) - set(_messages(store, folder)))
            problem = f"not every process reached {occasion} within {timeout} s; still missing are"
            text = json.dumps(f"{problem} {late}")
            if calls_off and not _set_once(store, f"{folder}/senders", text):
                text = store.key_value_try_get(f"{folder}/senders")
    if isinstance(outcome := json.loads(text), str):
        raise TimeoutError(outcome)
    return dict(outcome)


def _set_once(store: Any, key: str, value: str) -> bool:
    """Whether this process was the first."""
    try:
        store.key_value_set(key, value)
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string != "ALREADY_EXISTS":
            raise
        return False
    return True


def _messages(store: Any, folder: str) -> dict[int, str]:
    entries = store.key_value_dir_get(f"{folder}/messages")
    return {int(key.rpartition("/")[2]): message for key, message in entries}


def _wait_for(store: Any, key: str, timeout: float) -> str | None:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        try:
            return str(
                store.blocking_key_value_get(key, math.ceil(1000 * min(left, _LONGEST_WAIT)))
            )
        except jax.errors.JaxRuntimeError as error:
            if error.error_code_string != "DEADLINE_EXCEEDED":
                raise
    return None
