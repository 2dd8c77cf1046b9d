from collections import Counter

from benchmarks import soak


def test_the_soak_fails_on_a_slow_leak_but_not_on_warm_up_or_a_spike():
    series = {
        "runner memory_mb": [150 + sample * 0.03 for sample in range(240)],
        "runner open_files": [40 + sample // 20 for sample in range(240)],
        "grants memory_mb": [min(40 + sample, 64) for sample in range(240)],
        "grants sockets": [8] * 235 + [50] * 5,
    }
    assert soak.growing(series) == ["runner memory_mb", "runner open_files"]


def test_the_soak_fails_if_the_load_did_not_happen():
    assert len(soak.shortfalls(Counter(), 1200)) == 4
