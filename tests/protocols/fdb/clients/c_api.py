"""The parts of the C contract that the Python binding hides, through ctypes."""

import ctypes
import os
import queue
import threading

import fdb

from tests.protocols.fdb.clients.tools import fails

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Pointer(ctypes.c_void_p):
    """Unlike its base, ctypes does not turn it into an int, so it needs no argtypes."""


def library():
    c = ctypes.CDLL("libfdb_c.so")
    for name in [
        "transaction_watch",
        "transaction_get",
        "create_cluster",
        "cluster_create_database",
    ]:
        getattr(c, f"fdb_{name}").restype = Pointer
    return c


def check_callbacks_run_on_the_network_thread_and_may_reenter(db):
    c, seen = library(), queue.Queue()
    tr = db.create_transaction()
    pending = c.fdb_transaction_watch(Pointer(tr.tpointer), b"other", 5)

    @CALLBACK
    def callback(future, _):
        error = c.fdb_future_get_error(Pointer(future))
        blocked = c.fdb_future_block_until_ready(pending)
        c.fdb_future_destroy(Pointer(future))
        seen.put((threading.current_thread().name, error, blocked))

    watch = c.fdb_transaction_watch(Pointer(tr.tpointer), b"k", 1)
    assert c.fdb_future_get_error(watch) == 2015
    assert c.fdb_future_set_callback(watch, callback, None) == 0
    tr.commit().wait()
    db[b"k"] = b"v"
    assert seen.get() == ("fdb-network-thread", 0, 2026)

    c.fdb_future_cancel(pending)
    assert c.fdb_future_set_callback(pending, callback, None) == 0
    assert seen.get_nowait() == (threading.current_thread().name, 1101, 0)


def check_a_result_outlives_its_transaction_until_released(db):
    c = library()
    db[b"k"] = b"value"
    tr = db.create_transaction()
    future = c.fdb_transaction_get(Pointer(tr.tpointer), b"k", 1, 0)
    assert c.fdb_future_block_until_ready(future) == 0
    del tr
    present, value, size = ctypes.c_int(), Pointer(), ctypes.c_int()
    outputs = [ctypes.byref(output) for output in (present, value, size)]
    assert c.fdb_future_get_value(future, *outputs) == 0
    assert (present.value, ctypes.string_at(value, size.value)) == (1, b"value")
    c.fdb_future_release_memory(future)
    assert c.fdb_future_get_value(future, *outputs) == 1102
    c.fdb_future_destroy(future)


def check_set_up_happens_once(db):
    c = library()
    assert c.fdb_select_api_version_impl(800, 800) == 2201
    assert c.fdb_setup_network() == 2009
    db[b"k"] = b"answered, so the network is running"
    assert c.fdb_run_network() == 2025

    ran = queue.Queue()
    hook = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: ran.put(threading.current_thread()))
    assert c.fdb_add_network_thread_completion_hook(hook, None) == 0
    assert c.fdb_stop_network() == 0
    thread = ran.get()
    assert thread.name == "fdb-network-thread"
    thread.join()


def check_a_database_opens_through_a_cluster(db):
    c, cluster, database = library(), Pointer(), Pointer()
    future = c.fdb_create_cluster(None)
    assert c.fdb_future_get_cluster(future, ctypes.byref(cluster)) == 0
    c.fdb_future_destroy(future)
    for name, code in [(b"other", 2013), (b"DB", 0)]:
        future = c.fdb_cluster_create_database(cluster, name, len(name))
        assert c.fdb_future_get_database(future, ctypes.byref(database)) == code
        c.fdb_future_destroy(future)
    c.fdb_cluster_destroy(cluster)
    fdb.impl.Database(database.value)[b"k"] = b"v"
    assert db[b"k"] == b"v"


def check_a_forked_child_does_not_disturb_its_parent(db):
    other = fdb.impl.create_database(None)
    other[b"k"] = b"v"
    child = os.fork()
    if child == 0:
        with fails(2000):
            other[b"k"] = b"the child's"
        library().fdb_database_destroy(other.dpointer)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert other[b"k"] == b"v"


def check_a_bad_cluster_file_is_an_error(db):
    for path, code in [("/no/such/fdb.cluster", 1515), (__file__, 2104), ("/", 1513)]:
        with fails(code):
            fdb.open(path)
