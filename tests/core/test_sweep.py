"""Sweeps infer survivors, and audit the inference."""

import numpy
import pytest
import torch

import robcaps
from robcaps_core.evaluation.balls import LinfBall
from tests.toys import Apply, digits, linear_problem, registered, trained_cnn

BUDGETS = [0.02, 0.05, 0.08, 0.11, 0.15, 0.25]


def sweep(attack="pgd", **options):
    data = tuple(tensor[:150] for tensor in digits())
    return robcaps.evaluate(trained_cnn(), data, attack, **{"eps": BUDGETS, "precision": "float32"} | options)


@pytest.mark.parametrize("options", [{"steps": 20}, {"attack": "mim", "steps": 15}, {"steps": 8, "restarts": 2}])
def test_a_sweep_gives_the_separate_runs_verdicts_in_fewer_passes(options):
    shared, exhaustive = sweep(**options), sweep(**options, exhaustive=True)
    for budget in BUDGETS:
        alone = sweep(**options, eps=budget).records.survives(budget)
        assert numpy.array_equal(shared.records.survives(budget), alone)
        assert numpy.array_equal(exhaustive.records.survives(budget), alone)
    assert shared.provenance["pairs"]["inferred"] > 100
    assert shared.provenance["pairs"]["audited"] == 32
    assert exhaustive.provenance["pairs"]["inferred"] == 0
    assert shared.provenance["passes"]["gradient"] < 0.6 * exhaustive.provenance["passes"]["gradient"]


def test_fgsm_never_infers():
    assert sweep("fgsm").provenance["pairs"]["inferred"] == 0


def test_the_audit_covers_a_twentieth_of_many_inferences():
    model, images, labels = linear_problem(400)
    pairs = robcaps.evaluate(model, (images, labels), "bim", eps=numpy.linspace(1e-6, 1e-5, 6)).provenance["pairs"]
    assert pairs["audited"] == pytest.approx(0.05 * (pairs["audited"] + pairs["inferred"]), abs=1)
    assert pairs["audited"] > 32


def test_one_break_in_the_audit_has_every_pair_attacked():
    model, images, labels = linear_problem(100)
    direction = (model[1].weight[1] - model[1].weight[0]).sign().view(1, 3, 4, 4)

    class FailsAtLargeBudgets(robcaps.Attack):
        threat, infers_survivors = LinfBall(), True

        def run(self, trial):
            step = torch.where(trial.budgets < 0.2, trial.budgets, 0).float() * (1 - 2 * trial.labels)
            return trial.images + direction * step.view(-1, 1, 1, 1)

    with registered("attack", "odd", "", FailsAtLargeBudgets, robcaps.AttackOptions):
        result = robcaps.evaluate(model, (images, labels), "odd", eps=[0.1, 0.3])
    assert [point.robust_accuracy for point in result.points] == [0, 0]
    assert result.provenance["pairs"]["inferred"] == 0
    assert [flag.partition(":")[0] for flag in result.flags] == ["audit-break"]


@pytest.mark.parametrize(
    ("preprocess", "flag"),
    [
        (lambda images: (images * 255).round() / 255, "zero-gradients"),
        (lambda images: images + (images - images.detach()).sqrt(), "non-finite-gradients"),
    ],
)
def test_masked_gradients_are_flagged_and_stop_the_inference(preprocess, flag):
    model, images, labels = linear_problem()
    masked = Apply(model, lambda model, images: model(preprocess(images)))
    result = robcaps.evaluate(masked, (images, labels), "mim", eps=[0.01, 0.1, 1])
    assert {flag, "unbounded-survivors"} <= {text.partition(":")[0] for text in result.flags}
    assert result.provenance["pairs"]["inferred"] == 0


def test_samples_are_a_seeded_shuffle_and_a_small_draw_is_part_of_a_larger():
    small, large, other = (
        robcaps.evaluate(trained_cnn(), "mnist-5k", samples=samples, seed=seed).records.index.tolist()
        for samples, seed in ((50, 0), (None, 0), (50, 1))
    )
    assert len(large) == 256
    assert small == large[:50]
    assert small != other
    assert sorted(robcaps.evaluate(trained_cnn(), "mnist-5k", samples="all").records.index) == list(range(1000))


def test_groups_of_samples_change_nothing(monkeypatch):
    whole = sweep(steps=5)
    monkeypatch.setattr("robcaps_core.evaluation.job._GROUP_VALUES", 1)
    assert numpy.array_equal(sweep(steps=5, batch_size=17).records.fooled_at, whole.records.fooled_at)


def test_examples_are_of_the_first_samples_that_fall():
    result = sweep(steps=3, eps=[0.01, 0.05])
    fooled = numpy.flatnonzero(result.records.correct & ~result.records.survives(0.05))
    assert [example.position for example in result.examples] == fooled[:10].tolist()
    for example in result.examples:
        assert (example.adversarial - example.clean).abs().max() == result.records.distance[example.position]


def test_hopeless_runs_are_cut_short_only_in_a_sweep_and_no_verdict_changes():
    shared, exhaustive, alone = sweep(), sweep(exhaustive=True), sweep(eps=BUDGETS[2])
    assert numpy.array_equal(shared.records.fooled_at, exhaustive.records.fooled_at)
    assert shared.provenance["pairs"]["cut_short"] > 30
    assert exhaustive.provenance["pairs"]["cut_short"] == alone.provenance["pairs"]["cut_short"] == 0


def test_one_success_among_the_runs_cut_short_has_them_all_run_in_full(monkeypatch):
    expected = sweep(exhaustive=True).records.fooled_at
    monkeypatch.setattr("robcaps_attack_gradient.runs.Runs.have_stalled", lambda runs, steps: runs.taken == 5)
    hasty = sweep()
    assert numpy.array_equal(hasty.records.fooled_at, expected)
    assert hasty.provenance["pairs"]["cut_short"] == 0


def test_a_run_that_creeps_towards_the_boundary_is_not_cut_short():
    model, images, labels = linear_problem(100)
    budgets, options = numpy.geomspace(0.004, 0.3, 9), {"relative_step": 1 / 38, "steps": 40}
    found, expected = (
        robcaps.evaluate(model, (images, labels), "bim", eps=budgets, exhaustive=exhaustive, **options)
        for exhaustive in (False, True)
    )
    assert [point.robust_accuracy for point in found.points] == [point.robust_accuracy for point in expected.points]
    assert found.provenance["pairs"]["cut_short"] == 0


@pytest.mark.parametrize("spare_step", [-100, 0.25, 100], ids=["always-too-far", "default", "one-by-one"])
def test_skipped_budgets_are_climbed_back_to(monkeypatch, spare_step):
    monkeypatch.setattr("robcaps_attack_gradient.loop._SPARE_STEP", spare_step)
    found, expected = (sweep(steps=8, exhaustive=exhaustive) for exhaustive in (False, True))
    assert numpy.array_equal(found.records.fooled_at, expected.records.fooled_at)
