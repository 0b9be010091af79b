import pytest

from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import leaderboard

WORKERS, FARES = 8, 200


@pytest.mark.parametrize("api", [launch.OLDEST_API, launch.NEWEST_API])
def test_totals_are_exact_across_a_crash(make_gateway, store, api):
    gateway = make_gateway("fdb", store=store).start()
    workers = [
        launch.spawn(gateway, leaderboard.load, worker, FARES, api=api) for worker in range(WORKERS)
    ]
    try:
        assert workers[-1].stdout.readline() == "under way\n"
        gateway.crash_and_restart()
        for worker in workers:
            print(file=worker.stdin, flush=True)
        for worker in workers:
            launch.finish(gateway, worker)
    finally:
        for worker in workers:
            worker.kill()
    gateway.crash_and_restart()
    launch.run(gateway, leaderboard.audit, WORKERS, FARES, api=api)
