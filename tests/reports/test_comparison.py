import itertools
import math
from dataclasses import replace

import numpy
import pytest
from scipy import stats

from robcaps import RobcapsError
from robcaps_core.evaluation.comparison import compare, holm, sign_flip_test
from tests.reports.made import made, surviving


def sides(won, lost, tied=5):
    return surviving([True] * won + [False] * lost + [True] * tied), surviving([False] * won + [True] * (lost + tied))


@pytest.mark.parametrize(("won", "lost"), [(1, 0), (5, 0), (3, 9), (7, 7), (60, 35), (2600, 2400), (900, 20)])
def test_one_seed_is_mcnemars_exact_test_with_agresti_and_mins_interval(won, lost):
    first, second = sides(won, lost)
    found, count = compare([first], [second], 0.1), won + lost + 5
    assert found.p_value == pytest.approx(stats.binomtest(won, won + lost).pvalue, rel=1e-8, abs=0)
    assert found.per_seed == pytest.approx((found.difference,)) == ((won - lost) / count,)
    ahead, behind = (won + 0.5) / (count + 2), (lost + 0.5) / (count + 2)
    reach = stats.norm.ppf(0.975) * math.sqrt((ahead + behind - (ahead - behind) ** 2) / (count + 2))
    assert found.interval == pytest.approx((ahead - behind - reach, ahead - behind + reach))
    assert (found.spread, found.images) == (None, count)


@pytest.mark.parametrize("seed", range(8))
def test_the_test_counts_every_assignment_of_signs(seed):
    net = numpy.random.default_rng(seed).integers(-2, 5, 11)
    sums = numpy.array(list(itertools.product((-1, 1), repeat=len(net)))) @ net
    assert sign_flip_test(net) == pytest.approx((abs(sums) >= abs(net.sum())).mean())


def test_seeds_that_repeat_each_other_add_no_evidence():
    first, second = sides(9, 3)
    once, thrice = compare([first], [second], 0.1), compare([first] * 3, [second] * 3, 0.1)
    assert (thrice.p_value, *thrice.interval) == pytest.approx((once.p_value, *once.interval))
    assert (thrice.images, thrice.spread) == (17, 0)


def test_seeds_on_other_images_do_add_evidence():
    first, second = (
        [surviving(outcomes, index=start + numpy.arange(4)) for start in (0, 4)]
        for outcomes in ([True] * 4, [False, False, False, True])
    )
    assert compare(first, second, 0.1).p_value == pytest.approx(2 / 2**6)


def test_equal_models_are_rarely_told_apart_though_seeds_share_their_hard_images():
    generator, found = numpy.random.default_rng(0), []
    template = surviving([True] * 80)
    for _ in range(400):
        first, second = (
            [
                replace(template, records=replace(template.records, fooled_at=numpy.where(holds, math.inf, 0.1)))
                for holds in ease + 0.3 * generator.normal(size=(3, 80)) > 0
            ]
            for ease in generator.normal(size=(2, 80))
        )
        found.append(compare(first, second, 0.1))
    assert numpy.mean([item.p_value < 0.05 for item in found]) < 0.075
    assert 0.92 < numpy.mean([item.interval[0] <= 0 <= item.interval[1] for item in found]) < 0.98


def test_the_budget_chooses_the_outcome_and_seeds_are_told_apart():
    first, second = made([0.2, 0.2, 0.2, math.inf]), made([0, 0.1, math.inf, math.inf])
    assert [compare([first], [second], eps).difference for eps in (None, 0.1, 0.2, (0.1, 0.2))] == [
        0.25,
        0.5,
        -0.25,
        0.5,
    ]
    mixed = compare([first, first, second], [second, second, first], 0.1)
    assert (mixed.per_seed, mixed.seeds_agree) == ((0.5, 0.5, -0.5), False)
    same = compare([first], [first], 0.1)
    assert (same.p_value, same.seeds_agree) == (1, False)


def test_what_cannot_be_paired_is_refused():
    result = made([0.1, 0.2])
    resized = replace(result, dataset=result.dataset | {"samples_sha256": "other"})
    for other in (made([0.1, 0.2], index=[1, 0]), made([0.1, 0.2, 0.1]), resized):
        with pytest.raises(RobcapsError, match="same images"):
            compare([result], [other], 0.1)
    for first, second in (([], []), ([result], [result, result])):
        with pytest.raises(RobcapsError, match="each seed"):
            compare(first, second, None)
    with pytest.raises(RobcapsError, match=r"0\.15\. Its budgets are: 0\.1, 0\.2"):
        compare([result], [result], 0.15)
    minimiser = replace(result, attack=result.attack | {"minimises": True})
    assert compare([minimiser], [minimiser], (0.05, 0.15)).difference == 0.5


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert (holm([]), holm([0.7, 0.6])) == ([], [1, 1])
