"""Zero gradients, batches, order and randomised models, under every attack."""

import pytest
import torch

import robcaps
from tests.toys import Apply
from tests.traps.ways_in import ATTACKS, budget, every_attack, fit_for, needs, problem


def rounded(model):
    return Apply(model, lambda net, images: net((images * 255).round() / 255))


@pytest.mark.parametrize("choice", [item for item in ATTACKS if "gradients" in needs(item)], ids=lambda item: item.name)
def test_zero_gradients_are_flagged(choice, tmp_path):
    module, *data = problem()
    model, eps = fit_for(choice, rounded(module)), budget(choice)
    for flags in (
        robcaps.evaluate(model, data, choice, eps=eps).flags,
        robcaps.transfer([model, model], data, choice, eps=eps).flags,
        robcaps.export(data, tmp_path / "saved.npz", model, choice, eps=eps).manifest["flags"],
    ):
        assert any(flag.startswith(("zero-gradients", "masked-gradients")) for flag in flags)


def test_attack_warns_of_what_evaluate_flags():
    model, *data = problem()
    with pytest.warns(UserWarning, match="zero-gradients"):
        robcaps.attack(rounded(model), *data, "pgd", eps=0.01)


@every_attack
def test_batch_size_and_order_change_nothing(choice):
    module, images, labels = problem()

    def distances(order=slice(None), **keywords):
        found = robcaps.attack(fit_for(choice, module), images[order], labels[order], choice, eps=eps, **keywords)
        return found.distance[order], found.adversarial[order]

    eps, backwards = budget(choice), torch.arange(6).flip(0)
    expected, examples = distances()
    assert torch.allclose(distances(batch_size=1)[0], expected, rtol=0.01)
    # A random draw belongs to a place in the data, so another order is another seed.
    if torch.equal(distances(seed=1)[1], examples):
        assert torch.allclose(distances(backwards)[0], expected, rtol=0.01)


@every_attack
def test_a_lucky_miss_is_no_success(choice):
    """No image moves these scores enough to matter, and a quarter of all passes are wrong by chance."""

    def unlucky(net, images):
        misses = torch.rand(len(images), 1, device=images.device) < 0.25
        return 1e-3 * net(images) + torch.where(misses, torch.tensor([0.0, 5, 0]), torch.tensor([5.0, 0, 0]))

    module, images, _ = problem(10)
    model, labels = fit_for(choice, Apply(module, unlucky)), torch.zeros(10, dtype=torch.long)
    result = robcaps.evaluate(model, (images, labels), choice, eps=budget(choice))
    assert 0 < result.points[0].robust_accuracy == result.clean_accuracy < 1
    assert any(flag.startswith("random-outputs") for flag in result.flags)
