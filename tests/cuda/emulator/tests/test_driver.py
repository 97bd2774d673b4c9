"""The rules of the driver: contexts, launches, streams, memory, captures and graphs."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_ulonglong, c_void_p

import pytest
import torch

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
INVALID_VALUE, OUT_OF_MEMORY, NOT_READY, CAPTURE_UNSUPPORTED, INVALIDATED = 1, 2, 600, 900, 901
EIGHT = c_size_t(8)


@pytest.fixture
def streams(gpu):
    """Two that do not block, and one that does."""
    with gpu.stream() as first, gpu.stream() as second, gpu.stream(blocking=True) as third:
        yield first, second, third


@pytest.fixture
def event(gpu):
    made = gpu.make("cuEventCreate", 0)
    yield made
    gpu.cuEventDestroy(made)


@pytest.fixture
def x(gpu):
    return gpu.tensor(torch.tensor([0]))


@pytest.fixture
def add(launch, x):
    return lambda amount, stream: launch("add", 1, 1, x, amount, stream=stream)


def elsewhere(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def end_capture(gpu, stream):
    graph = c_void_p()
    gpu.cuStreamEndCapture(stream, byref(graph))
    return graph


def test_a_context_is_current_for_one_thread(gpu, refused, add, streams):
    with refused(201, "no context is current"):
        elsewhere(lambda: add(1, streams[0]))
    with gpu.context(1), refused(400, "loaded in another context"):
        add(1, None)
    with gpu.context(1), refused(400, "stream does not belong"):
        add(1, streams[0])


@pytest.mark.parametrize(
    ("blocks", "threads", "shared"),
    [(0, 1, 0), (c_int(-1), 1, 0), ((1, 65536, 1), 1, 0), (1, 1025, 0), (1, 1, 49153)],
)
def test_launch_limits(launch, refused, x, blocks, threads, shared):
    with refused(INVALID_VALUE, "grid|block|shared"):
        launch("add", blocks, threads, x, 1, shared=shared)


def test_entry_points_are_looked_up_by_version(gpu, refused):
    def look_up(name, version):
        found = c_void_p()
        gpu.cuGetProcAddress(name, byref(found), version, c_uint64(0), None)
        return found.value

    assert look_up(b"cuMemAlloc", 12000) == ctypes.cast(gpu.library.cuMemAlloc_v2, c_void_p).value
    assert look_up(b"cuCtxSynchronize", 13000) is None
    gpu["driver_version"] = 11080
    with refused(INVALID_VALUE):
        look_up(b"cuMemAlloc", 12000)


def test_a_cubin_must_suit_the_device(gpu, launch, refused, x, ptx, toolkit, tmp_path):
    small = b".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }"
    (tmp_path / "k.ptx").write_bytes(small)
    command = [toolkit / "ptxas", "-arch=sm_86", "k.ptx", "-o", "k.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    cubin = (tmp_path / "k.cubin").read_bytes()
    for gpu["capability"] in 80, 90:
        with refused(209):
            gpu.make("cuModuleLoadData", cubin)
    gpu["capability"] = 89
    module = gpu.make("cuModuleLoadData", cubin)
    with refused(500):
        launch("add", 1, 1, x, 1, module=module)
    with refused(801, "only PTX"):
        launch("k", 1, 1, module=module)
    gpu.cuModuleUnload(module)
    gpu["driver_version"] = 12000
    with refused(222):
        gpu.make("cuModuleLoadData", ptx)


def test_work_waits_until_it_is_waited_for(gpu, refused, add, x, streams):
    add(1, streams[0])
    add(10, streams[1])
    gpu.cuStreamSynchronize(streams[1])
    assert x.cpu() == 10
    for _ in range(2):
        with refused(NOT_READY):
            gpu.cuStreamQuery(streams[0])
    gpu.cuStreamQuery(streams[0])
    assert x.cpu() == 11


def test_an_event_orders_only_what_came_before_it(gpu, add, x, streams, event):
    add(1, streams[0])
    gpu.cuEventRecord(event, streams[0])
    add(10, streams[0])
    gpu.cuStreamWaitEvent(streams[1], event, 0)
    gpu.cuStreamSynchronize(streams[1])
    assert x.cpu() == 1


def test_the_legacy_stream_is_ordered_with_blocking_ones(gpu, add, x, streams):
    add(1, streams[0])
    add(10, streams[2])
    gpu.cuStreamSynchronize(None)
    assert x.cpu() == 10
    add(100, None)
    add(1000, streams[2])
    gpu.cuStreamSynchronize(streams[2])
    assert x.cpu() == 1110


def test_pinned_memory_is_copied_late_and_pageable_at_once(gpu, x, streams):
    pinned = c_int64.from_address(gpu.make("cuMemHostAlloc", EIGHT, 0).value)
    for source, arrives in (pinned, 2), (c_int64(), 1):
        source.value = 1
        gpu.cuMemcpyHtoDAsync(x, byref(source), EIGHT, streams[0])
        source.value = 2
        gpu.cuStreamSynchronize(streams[0])
        assert x.cpu() == arrives
    pageable = c_int64()
    gpu.cuMemcpyDtoHAsync(byref(pinned), x, EIGHT, streams[0])
    assert pinned.value == 2
    gpu.cuMemcpyDtoHAsync(byref(pageable), x, EIGHT, streams[0])
    assert pinned.value == pageable.value == 1
    gpu.cuMemFreeHost(byref(pinned))


def test_allocations_are_poisoned_counted_and_limited(gpu, refused):
    with gpu.counting("live_allocations", "live_bytes") as growth:
        address = gpu.make("cuMemAlloc", EIGHT)
    assert growth == {"live_allocations": 1, "live_bytes": 8}
    assert gpu.read(address.value, [2], [1], torch.float32).isnan().all()
    with refused(INVALID_VALUE, "out of bounds"):
        gpu.cuMemsetD8Async(address, 0, c_size_t(9), None)
    gpu.cuMemFree(address)
    with refused(INVALID_VALUE, "not the start of a live"):
        gpu.cuMemFree(address)
    gpu["fail_allocation"] = 2
    gpu.cuMemFree(gpu.make("cuMemAlloc", EIGHT))
    with refused(OUT_OF_MEMORY):
        gpu.make("cuMemAlloc", EIGHT)
    gpu["memory_limit"] = 7
    with refused(OUT_OF_MEMORY):
        gpu.make("cuMemAlloc", EIGHT)


def test_memory_that_is_freed_too_soon_is_noticed(gpu, launch, refused, streams):
    address = gpu.make("cuMemAllocAsync", EIGHT, streams[0])
    launch("add", 1, 1, address, 1, stream=streams[1])
    gpu.cuMemFreeAsync(address, streams[0])
    gpu.cuStreamSynchronize(streams[0])
    with refused(700, "after it was freed"):
        gpu.cuStreamSynchronize(streams[1])


def test_a_graph_replays_and_is_updated_for_later_launches(gpu, refused, add, x, streams):
    def capture(*amounts):
        gpu.cuStreamBeginCapture(streams[0], GLOBAL)
        for amount in amounts:
            add(amount, streams[0])
        return end_capture(gpu, streams[0])

    first, second, short = graphs = capture(1, 2), capture(100, 200), capture(5)
    executable = gpu.make("cuGraphInstantiateWithFlags", first, c_ulonglong(0))
    info = (c_int64 * 3)()
    gpu.cuGraphLaunch(executable, streams[0])
    gpu.cuGraphExecUpdate(executable, second, info)
    with refused(910):
        gpu.cuGraphExecUpdate(executable, short, info)
    node, amount, described = c_void_p(), c_int64(5000), (c_void_p * 9)()
    gpu.cuGraphGetNodes(first, byref(node), byref(c_size_t(1)))
    gpu.cuGraphKernelNodeGetParams(node, described)
    parameters = (c_void_p * 2)(c_void_p.from_address(described[5]), ctypes.addressof(amount))
    described[5] = ctypes.addressof(parameters)
    gpu.cuGraphExecKernelNodeSetParams(executable, node, described)
    gpu.cuGraphLaunch(executable, streams[1])
    for graph in graphs:
        gpu.cuGraphDestroy(graph)
    gpu.cuGraphExecDestroy(executable)
    assert x.cpu() == 0
    gpu.cuStreamSynchronize(streams[1])
    assert x.cpu() == 3 + 5200


def test_a_user_object_outlives_the_launches_of_its_graph(gpu, add, streams):
    ended = []
    destroy = ctypes.CFUNCTYPE(None, c_void_p)(ended.append)
    gpu.cuStreamBeginCapture(streams[0], GLOBAL)
    add(1, streams[0])
    graph = end_capture(gpu, streams[0])
    gpu.cuGraphRetainUserObject(
        graph, gpu.make("cuUserObjectCreate", c_void_p(7), destroy, 1, 1), 1, 1
    )
    executable = gpu.make("cuGraphInstantiateWithFlags", graph, c_ulonglong(0))
    gpu.cuGraphLaunch(executable, streams[0])
    gpu.cuGraphDestroy(graph)
    gpu.cuGraphExecDestroy(executable)
    assert ended == []
    gpu.drain()
    assert ended == [7]


@pytest.mark.parametrize("capture_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("thread_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("same_thread", [True, False])
def test_modes_prohibit_allocation(gpu, refused, streams, capture_mode, thread_mode, same_thread):
    def allocate():
        mode = c_int(thread_mode)
        gpu.cuThreadExchangeStreamCaptureMode(byref(mode))
        try:
            with gpu.context():
                gpu.cuMemFree(gpu.make("cuMemAlloc", EIGHT))
        finally:
            gpu.cuThreadExchangeStreamCaptureMode(byref(mode))

    attempt = allocate if same_thread else lambda: elsewhere(allocate)
    modes = {capture_mode, thread_mode}
    gpu.cuStreamBeginCapture(streams[0], capture_mode)
    if RELAXED in modes if same_thread else modes != {GLOBAL}:
        attempt()
        gpu.cuGraphDestroy(end_capture(gpu, streams[0]))
        return
    with refused(CAPTURE_UNSUPPORTED, "prohibited during a capture"):
        attempt()
    with refused(INVALIDATED):
        end_capture(gpu, streams[0])


@pytest.mark.parametrize(
    ("mistake", "code"),
    [
        (lambda gpu, stream, event: gpu.cuStreamSynchronize(stream), 900),
        (lambda gpu, stream, event: gpu.cuStreamQuery(stream), 900),
        (lambda gpu, stream, event: gpu.cuCtxSynchronize(), 900),
        (lambda gpu, stream, event: gpu.cuStreamWaitEvent(stream, event, 0), 905),
        (lambda gpu, stream, event: gpu.cuEventRecord(event, None), 906),
        (
            lambda gpu, stream, event: gpu.cuEventRecord(event, stream) or gpu.cuEventQuery(event),
            907,
        ),
    ],
)
def test_what_ruins_even_a_relaxed_capture(gpu, refused, streams, event, mistake, code):
    gpu.cuEventRecord(event, streams[0])
    gpu.cuStreamBeginCapture(streams[2], RELAXED)
    with refused(code, "capture"):
        mistake(gpu, streams[2], event)
    with refused(INVALIDATED):
        end_capture(gpu, streams[2])


def test_a_forked_stream_must_be_joined(gpu, refused, add, streams, event):
    def fork():
        gpu.cuStreamBeginCapture(streams[0], GLOBAL)
        gpu.cuEventRecord(event, streams[0])
        gpu.cuStreamWaitEvent(streams[1], event, 0)
        add(1, streams[1])

    fork()
    with refused(904, "not been joined"):
        end_capture(gpu, streams[0])
    fork()
    gpu.cuEventRecord(event, streams[1])
    gpu.cuStreamWaitEvent(streams[0], event, 0)
    gpu.cuGraphDestroy(end_capture(gpu, streams[0]))
    with refused(CAPTURE_UNSUPPORTED, "legacy stream cannot"):
        gpu.cuStreamBeginCapture(None, GLOBAL)


def test_tensors_speak_dlpack(gpu):
    class Foreign:
        __dlpack__ = gpu.tensor(torch.arange(12).bfloat16().view(3, 4).T[1:], offset=1).__dlpack__

    assert torch.equal(gpu.cpu(Foreign()), torch.arange(12).bfloat16().view(3, 4).T[1:])
