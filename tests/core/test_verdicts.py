"""The core gives the verdict, whatever the attack or the search believes."""

import pytest
import torch

import robcaps
from robcaps_core.evaluation.balls import LinfBall
from robcaps_core.precision import bfloat16_is_faster, kernels_allowed
from tests.toys import Apply, boundary_distance, digits, linear_problem, registered, trained_cnn


def custom_attack(run):
    attack = type("Custom", (robcaps.Attack,), {"threat": LinfBall(), "run": lambda self, trial: run(trial)})
    return registered("attack", "custom", "", attack, robcaps.AttackOptions)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda trial: trial.images + 0.1001, "exceeded its budget"),
        (lambda trial: trial.images + 1, r"outside \[0, 1\]"),
        (lambda trial: trial.images * float("nan"), "NaN"),
        (lambda trial: trial.images[:1], "one candidate for each sample"),
    ],
)
def test_a_cheating_attack_is_caught(run, message):
    model, images, labels = linear_problem()
    with custom_attack(run) as name, pytest.raises(robcaps.PluginError, match=message):
        robcaps.evaluate(model, (images, labels), name, eps=0.1)


def test_a_false_claim_of_success_is_not_believed():
    def boast(trial):
        rows = trial.open_rows()
        assert not trial.offer(rows, trial.images, torch.ones_like(rows, dtype=torch.bool)).any()
        return trial.images

    model, images, labels = linear_problem()
    with custom_attack(boast) as name:
        assert robcaps.evaluate(model, (images, labels), name, eps=0.1).points[0].robust_accuracy == 1


@pytest.mark.parametrize("early_stop", [True, False])
def test_a_success_at_any_step_is_kept(early_stop):
    model, images, labels = linear_problem()
    fooling = robcaps.attack(model, images, labels, "fgsm", eps=0.1).adversarial

    def succeed_then_retreat(trial):
        rows = trial.open_rows()
        trial.offer(rows, fooling, torch.ones_like(rows, dtype=torch.bool))
        return trial.images

    with custom_attack(succeed_then_retreat) as name:
        found = robcaps.attack(model, images, labels, name, eps=0.1, early_stop=early_stop)
    assert found.success.all()
    assert torch.equal(found.adversarial, fooling)


def test_a_search_that_flatters_itself_changes_no_verdict():
    def flatter(model, images):
        searching = kernels_allowed() or torch.is_autocast_enabled("cpu")
        return model(images) - 100 * searching * torch.nn.functional.one_hot(model(images).argmax(1), 2)

    model, images, labels = linear_problem()
    with torch.autocast("cpu", torch.bfloat16):
        found = robcaps.attack(Apply(model, flatter), images, labels, "bim", eps=0.01, objective="margin")
    assert torch.equal(found.success, boundary_distance(model, images, "linf") < 0.01)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_float32_is_never_tf32(device, set_fp32_precision):
    switch = (torch.backends.cuda if device == "cuda" else torch.backends.mkldnn).matmul
    set_fp32_precision(switch, "tf32")
    seen = set()

    def watch(model, images):
        seen.add((torch.is_grad_enabled(), switch.fp32_precision))
        return model(images)

    model, images, labels = linear_problem()
    robcaps.attack(Apply(model, watch), images, labels, "bim", eps=0.01, device=device)
    assert seen == {(False, "ieee"), (True, "ieee")}
    assert switch.fp32_precision == "tf32"


def test_a_non_finite_score_is_an_error():
    model, images, labels = linear_problem()
    fragile = Apply(model, lambda model, images: model(images) + (0.7 - images.amax((1, 2, 3))[:, None]).sqrt())
    with pytest.raises(robcaps.RobcapsError, match="NaN or infinite scores"):
        robcaps.attack(fragile, images, labels, "pgd", eps=0.3)


def test_clean_errors_count_against_robust_accuracy_but_not_as_successes():
    model, images, labels = linear_problem(100)
    labels[:20] = 1 - labels[:20]
    survivors = int((boundary_distance(model, images, "linf")[20:] > 0.01).sum())
    result = robcaps.evaluate(model, (images, labels), "bim", eps=[0.01, 0])
    assert [point.eps for point in result.points] == [0, 0.01]
    assert [point.robust_accuracy for point in result.points] == [0.8, survivors / 100]
    assert [point.success_rate for point in result.points] == [0, (80 - survivors) / 80]


def test_a_randomised_model_runs_every_step_and_is_flagged():
    model, images, labels = linear_problem()
    noisy = Apply(model, lambda model, images: model(images + 0.01 * torch.randn_like(images)))
    result = robcaps.evaluate(noisy, (images, labels), "pgd", eps=0.3, steps=7)
    assert result.provenance["passes"]["gradient"] == 7 * result.records.correct.sum()
    assert any(flag.startswith("random-outputs") for flag in result.flags)


def test_results_do_not_depend_on_batch_size_or_companions():
    model, (images, labels) = trained_cnn(), (tensor[:48] for tensor in digits())
    options = {"eps": 0.1, "steps": 3, "restarts": 2, "precision": "float32"}
    whole = robcaps.attack(model, images, labels, "pgd", **options)
    part = robcaps.attack(model, images[:20], labels[:20], "pgd", batch_size=3, **options)
    assert torch.equal(whole.success[:20], part.success)
    assert (whole.adversarial[:20] == part.adversarial).float().mean() > 0.999
    assert not torch.equal(
        whole.adversarial, robcaps.attack(model, images, labels, "pgd", seed=1, **options).adversarial
    )


def test_restarts_keep_each_samples_worst_case():
    model, (images, labels) = trained_cnn(), (tensor[:200] for tensor in digits())
    one, many = (
        robcaps.attack(model, images, labels, "pgd", eps=0.15, steps=1, relative_step=0.5, restarts=restarts).success
        for restarts in (1, 8)
    )
    assert (many >= one).all()
    assert many.sum() > one.sum()


@pytest.mark.skipif(not bfloat16_is_faster(torch.device("cpu")), reason="needs a CPU with bfloat16")
def test_low_precision_is_taken_only_where_it_keeps_the_gradient():
    def cancelling(model, images):
        hidden = model[2](model[:2](images))
        return model[3:]((hidden + 300) - 300)

    data = tuple(tensor[:200] for tensor in digits())
    precisions = [
        robcaps.evaluate(model, data, "pgd", eps=0.1, device="cpu").provenance["search_precision"]
        for model in (trained_cnn(), Apply(trained_cnn(), cancelling))
    ]
    assert precisions == ["bfloat16", "float32"]


def test_more_budgets_and_restarts_give_a_randomised_model_no_more_lucky_misses():
    model, images, labels = linear_problem(200)
    noisy = Apply(model, lambda model, images: (30 * model(images + 0.05 * torch.randn_like(images))).softmax(1))
    alone, among_many = (
        robcaps.evaluate(noisy, (images, labels), "pgd", steps=2, **options)
        for options in ({"eps": 1e-6}, {"eps": [n * 1e-7 for n in range(1, 11)], "restarts": 3, "batch_size": 7})
    )
    assert 0.6 < alone.clean_accuracy < 0.95
    assert among_many.points[-1].robust_accuracy == alone.points[0].robust_accuracy == alone.clean_accuracy


def test_scores_that_depend_on_the_batch_are_flagged():
    model, images, labels = linear_problem()
    mixing = Apply(model, lambda model, images: model(images - images.mean(0) + 0.5))
    assert robcaps.evaluate(mixing, (images, labels)).flags[0].startswith("batch-dependent")


def test_steps_that_cannot_reach_the_budget_are_flagged():
    model, images, labels = linear_problem()
    short, enough = (robcaps.evaluate(model, (images, labels), "bim", eps=e, step_size=0.001) for e in (0.02, 0.01))
    assert short.flags[0].startswith("short-reach")
    assert enough.flags == []


def test_the_batch_shrinks_when_memory_runs_out():
    def cramped(model, images):
        if len(images) > 9:
            raise torch.OutOfMemoryError
        return model(images)

    model, images, labels = linear_problem()
    result = robcaps.evaluate(Apply(model, cramped), (images, labels), "bim", eps=0.01)
    assert result.records.survives(0.01).tolist() == (boundary_distance(model, images, "linf") > 0.01).tolist()
    assert result.provenance["batch_size"] <= 9


def test_an_attack_can_work_from_scores_alone():
    def pick_the_better_corner(trial):
        rows = trial.open_rows()
        up, down = (trial.images + sign * 0.01 * direction for sign in (1, -1))
        return torch.where(trial.reaches_goal(rows, trial.scores(rows, up)).view(-1, 1, 1, 1), up, down)

    model, images, labels = linear_problem()
    direction = (model[1].weight[1] - model[1].weight[0]).sign().view(3, 4, 4)
    with custom_attack(pick_the_better_corner) as name:
        found = robcaps.attack(model, images, labels, name, eps=0.01)
    assert torch.equal(found.success, boundary_distance(model, images, "linf") < 0.01)


def _through_numpy(trial):
    trial.images.numpy()[:] += 0.05


def _and_back(trial):
    trial.budgets *= 2
    trial.verify(trial.open_rows(), trial.images + 0.2)
    trial.budgets /= 2


@pytest.mark.parametrize(
    ("meddle", "name"),
    [
        (lambda trial: trial.images.add_(0.2), "images"),
        (lambda trial: setattr(trial, "images", trial.images + 0.2), "images"),
        (_through_numpy, "images"),
        (lambda trial: trial.budgets.mul_(2), "budgets"),
        (_and_back, "budgets"),
        (lambda trial: trial.labels.copy_(1 - trial.labels), "labels"),
    ],
)
def test_an_attack_that_writes_to_the_trial_is_caught(meddle, name):
    def run(trial):
        meddle(trial)
        return trial.images + trial.budgets.float().view(-1, 1, 1, 1)

    model, images, labels = linear_problem()
    with custom_attack(run) as attack, pytest.raises(robcaps.PluginError, match=f"wrote to the trial's {name}"):
        robcaps.evaluate(model, (images, labels), attack, eps=0.1)


def test_a_success_is_kept_beside_a_failure_of_the_same_sample():
    model, images, labels = linear_problem()
    fooling = robcaps.attack(model, images, labels, "fgsm", eps=0.2)

    def run(trial):
        rows = trial.open_rows().repeat(2)
        candidates = torch.cat([fooling.adversarial, trial.images])
        trial.offer(rows, candidates, trial.reaches_goal(rows, trial.scores(rows, candidates)))
        return trial.images

    with custom_attack(run) as attack:
        found = robcaps.attack(model, images, labels, attack, eps=0.2, early_stop=False)
    assert fooling.success.any()
    assert torch.equal(found.success, fooling.success)
