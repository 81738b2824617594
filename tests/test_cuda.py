"""Every attack, model and defence on a GPU, against the same work on the CPU."""

import copy

import pytest
import torch

import robcaps
from robcaps_core.evaluation.request import make_attack
from robcaps_core.plugins.registry import registry
from tests.toys import digits, trained_cnn
from tests.traps import ways_in

pytestmark = pytest.mark.cuda


def names(kind):
    return [plugin.name for plugin in registry().of_kind(kind)]


def few_digits(count, split="test"):
    images, labels = digits(split)
    chosen = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count]
    return images[chosen], labels[chosen]


@pytest.mark.parametrize("name", names("attack"))
def test_an_attack_fools_as_many_as_on_the_cpu(name):
    choice = robcaps.Choice(name, **({"queries": 200} if "queries" in vars(make_attack(name, {})[1].options) else {}))
    attack = make_attack(choice, {})[1]
    eps = None if attack.own_budgets((1, 28, 28)) else {"linf": 0.1, "l2": 1.5}[attack.threat.name]
    model, (images, labels) = ways_in.fit_for(choice, trained_cnn()), few_digits(40)
    on_gpu, on_cpu = (robcaps.attack(model, images, labels, choice, eps=eps, device=place) for place in ("cuda", "cpu"))
    if not attack.minimises:  # whose examples lie on the boundary, to within one device's rounding
        assert torch.equal(model(on_gpu.adversarial).argmax(1) != labels, on_gpu.success)
    assert abs(int(on_gpu.success.sum()) - int(on_cpu.success.sum())) <= 3


@ways_in.every_attack
@pytest.mark.parametrize("way", [ways_in.evaluate, ways_in.transfer, ways_in.export], ids=lambda way: way.__name__)
def test_every_way_in_takes_a_model_and_images_on_the_gpu(choice, way, tmp_path):
    module, *data = ways_in.problem()
    model, eps = ways_in.fit_for(choice, module), ways_in.budget(choice)
    expected = way(model, data, choice, tmp_path, eps=eps, device="cpu")
    assert way(copy.deepcopy(model).cuda(), [item.cuda() for item in data], choice, tmp_path, eps=eps) == expected


@pytest.mark.parametrize("name", names("model"))
def test_a_model_trains_and_falls(name):
    model = robcaps.load_model(name, "mnist-5k", device="cuda")
    result = robcaps.evaluate(model, "mnist-5k", "pgd", eps=[0.02, 0.1, 0.4], samples=128, steps=20)
    assert result.clean_accuracy > 0.88
    assert result.points[0].robust_accuracy > 0.6 > 0.05 > result.points[-1].robust_accuracy
    on_cpu = robcaps.evaluate(model, "mnist-5k", samples=128, device="cpu")
    assert result.records.prediction.tolist() == on_cpu.records.prediction.tolist()


@pytest.mark.parametrize("name", names("defence"))
def test_a_defence_trains_and_is_attacked(name):
    model = robcaps.train("efficient-capsnet", few_digits(2000, "train"), defence=name, epochs=2, device="cuda")
    result = robcaps.evaluate(model, few_digits(64), "pgd", eps=0.5, steps=10, device="cuda")
    assert result.clean_accuracy > max(0.4, result.points[0].robust_accuracy)


def test_running_out_of_memory_halves_the_batch_and_changes_no_verdict():
    model, data = robcaps.load_model("deepcaps", "mnist-5k", device="cuda"), few_digits(1000)
    options = {"eps": 0.1, "steps": 12, "precision": "float32"}
    roomy = robcaps.evaluate(model, data, "pgd", **options)
    torch.cuda.empty_cache()
    share = (torch.cuda.memory_reserved() + 7e8) / torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        cramped = robcaps.evaluate(model, data, "pgd", **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert cramped.provenance["batch_size"] < roomy.provenance["batch_size"]
    assert (cramped.records.fooled_at != roomy.records.fooled_at).sum() <= 5
