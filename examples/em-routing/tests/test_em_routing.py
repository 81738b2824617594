import numpy
import pytest
import robcaps
import torch
from robcaps.testing import contract_checks
from scipy import special, stats

from robcaps_em_routing import EmOptions
from robcaps_em_routing.rule import EmRouting


@pytest.mark.parametrize("check", contract_checks("routing", "em"), ids=str)
def test_contract(check):
    check()


def oracle(rule, poses, activations):
    """One sample in float64, a parent at a time, with SciPy's densities in place of logarithms."""
    matrices, beta_a, beta_u = (weight.detach().double().numpy() for weight in rule.parameters())
    children, parents = matrices.shape[:2]
    assignments = numpy.full((children, parents), 1 / parents)
    for t in range(1, rule.options.iterations + 1):
        found, likelihoods = [], []
        for j in range(parents):
            votes = numpy.array([matrices[i, j] @ poses[i] for i in range(children)])
            weights = assignments[:, j] * activations
            mean = numpy.average(votes, 0, weights)
            sigma = numpy.sqrt(numpy.average((votes - mean) ** 2, 0, weights) + rule.options.variance_floor)
            cost = sum((beta_u[j, 0] + numpy.log(each)) * weights.sum() for each in sigma)
            active = special.expit(rule.options.sharpness * (1 - 0.95**t) * (beta_a[j, 0] - cost))
            found.append([*mean, active])
            likelihoods.append(active * stats.norm.pdf(votes, mean, sigma).prod(1))
        assignments = (likelihoods / numpy.sum(likelihoods, 0)).T
    return numpy.array(found)


def problem(iterations, dtype):
    torch.manual_seed(iterations)
    rule = EmRouting(robcaps.RoutingLayer(24, 5, 3, 4), EmOptions(iterations, sharpness=0.5)).to(dtype)
    for weight in rule.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return rule, torch.randn(4, 24, 5, dtype=dtype), torch.rand(4, 24, dtype=dtype)


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-4)])
def test_it_matches_the_oracle(iterations, dtype, tolerance):
    rule, poses, activations = problem(iterations, dtype)
    for given, meant in ((activations, activations), (None, poses.norm(dim=2))):
        parents = rule(robcaps.Capsules(poses, given))
        found = torch.cat([parents.poses, parents.activations[..., None]], 2).detach().numpy()
        expected = [
            oracle(rule, *sample) for sample in zip(poses.double().numpy(), meant.double().numpy(), strict=True)
        ]
        numpy.testing.assert_allclose(found, expected, atol=tolerance)


def test_its_gradient_matches_finite_differences():
    rule, poses, activations = problem(3, torch.float64)
    inputs = (poses[:1].requires_grad_(), activations[:1].requires_grad_())
    assert torch.autograd.gradcheck(lambda *children: tuple(rule(robcaps.Capsules(*children))), inputs, fast_mode=True)


def test_a_capsule_model_learns_with_it_and_falls_to_pgd():
    untrained = robcaps.build_model("efficient-capsnet", shape=(1, 28, 28), classes=10, routing="em", seed=0)
    model = robcaps.train(untrained, "mnist-5k", epochs=0.5, validation=0)
    result = robcaps.evaluate(model, "mnist-5k", "pgd", eps=0.3, steps=8, samples=32)
    assert result.clean_accuracy > 0.7
    assert result.points[0].robust_accuracy < 0.3
    with pytest.raises(robcaps.RobcapsError, match="no votes"):
        robcaps.evaluate(model, "mnist-5k", "vote-pgd", eps=0.3)
