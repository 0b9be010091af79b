"""Neighbourhoods ranked by their taxi fares: a score for each, and an index in score order."""

import collections
import random

import fdb

PLACES = [f"Borough {number}" for number in range(24)] + ["SoHo-TriBeCa", "Café Row"]


def fares(worker, count):
    """In quarters, which floating point adds exactly in any order."""
    chance = random.Random(worker)
    return [(chance.choice(PLACES), chance.randrange(10, 400) / 4) for _ in range(count)]


def add_fare(tr, worker, number, place, fare):
    # After error 1021 this runs again, though the first try may have committed.
    progress_key = fdb.tuple.pack(("progress", worker))
    score_key = fdb.tuple.pack(("scores", place))
    progress, stored = tr[progress_key], tr[score_key]
    if progress.present() and fdb.tuple.unpack(progress)[0] >= number:
        return
    score = fdb.tuple.unpack(stored)[0] if stored.present() else 0
    del tr[fdb.tuple.pack(("leaderboard", score, place))]
    tr[fdb.tuple.pack(("leaderboard", score + fare, place))] = b""
    tr[score_key] = fdb.tuple.pack((score + fare,))
    tr[progress_key] = fdb.tuple.pack((number,))


def load(db, worker, count):
    add = fdb.transactional(add_fare)
    for number, (place, fare) in enumerate(fares(worker, count)):
        add(db, worker, number, place, fare)
        if number == count // 4:
            print("under way", flush=True)
        if number == count - 10:
            input()  # So that no worker is done before the gateway has been killed.


def audit(db, workers, count):
    totals = collections.Counter()
    for worker in range(workers):
        for place, fare in fares(worker, count):
            totals[place] += fare

    tr = db.create_transaction()
    scores = tr.get_range_startswith(fdb.tuple.pack(("scores",)))
    assert {fdb.tuple.unpack(k)[1]: fdb.tuple.unpack(v)[0] for k, v in scores} == totals
    ranking = tr.get_range_startswith(fdb.tuple.pack(("leaderboard",)), reverse=True)
    assert [fdb.tuple.unpack(key)[1:] for key, _ in ranking] == sorted(
        ((total, place) for place, total in totals.items()), reverse=True
    )
