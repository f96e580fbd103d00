import itertools
import random

import pytest

from potrf.harness.results.stats import (
    BENCHMARK,
    OFFICIAL,
    PROCESS_NOISE,
    Estimate,
    collect,
    geometric_mean,
    mean_of,
    ratio_of,
    verdict,
)


@pytest.mark.parametrize(
    ("times", "tick", "rule", "count"),
    [
        ([1e-3], 1.0, BENCHMARK, 3),  # steady, but never fewer than three
        ([1e-3], 0.0099, BENCHMARK, 11),  # nor before 0.1 s
        ([1e-3, 2e-3], 0.01, BENCHMARK, 200),
        ([1e-3, 2e-3], 0.01, OFFICIAL, 1000),
        ([1.0, 2.0], 1.0, BENCHMARK, 7),  # the samples add up to 10 s
        ([1.0, 2.0], 1.0, OFFICIAL, 20),
        ([1e-3, 2e-3], 10.0, OFFICIAL, 12),  # 120 s have passed
    ],
)
def test_the_servers_stopping_rule(times, tick, rule, count):
    samples, clock = itertools.cycle(times), itertools.count(0, tick)
    assert len(collect(samples.__next__, rule, clock.__next__)) == count


def test_means_and_ratios_carry_their_errors():
    mean = mean_of([1.0, 2.0, 3.0])
    assert (mean.value, mean.error) == pytest.approx((2, 3**-0.5))
    ratio = ratio_of(Estimate(10, 0.3), Estimate(5, 0.2))
    assert (ratio.value, ratio.relative) == pytest.approx((2, 0.05))
    score = geometric_mean([Estimate(1, 0.03), Estimate(100, 4)])
    assert (score.value, score.relative) == pytest.approx((10, 0.025))


@pytest.mark.parametrize(
    ("change", "wanted"), [(1, "within noise"), (1.05, "slower"), (0.95, "faster")]
)
def test_verdicts_on_noisy_samples(change, wanted):
    noise = random.Random(0)

    def estimate(mean):
        mean *= noise.gauss(1, PROCESS_NOISE / 2**0.5)
        return mean_of([noise.gauss(mean, 0.02) for _ in range(30)])

    def trial():
        ratios = [ratio_of(estimate(change), estimate(1), PROCESS_NOISE) for _ in range(3)]
        return verdict(geometric_mean(ratios))

    assert [trial() for _ in range(200)].count(wanted) >= 196
