"""The inverted-attention, fm and self-attention rules."""

import pytest
import torch

from robcaps_core import Capsules, Options, RobcapsError, RoutingLayer
from robcaps_routing_fm.rule import FmAgreement
from robcaps_routing_inverted_attention import InvertedAttentionOptions
from robcaps_routing_inverted_attention.rule import InvertedAttention
from robcaps_routing_inverted_attention.windowed import WindowedAttention
from robcaps_routing_self_attention.rule import SelfAttention
from tests.models.comparing import assert_same_with_gradients, unsettled
from tests.textbook import efficient_capsnet, fmcaps, yaocaps

RULES = [(InvertedAttention, InvertedAttentionOptions()), (FmAgreement, Options()), (SelfAttention, Options())]


def random_poses(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(("children", "size", "iterations"), [(7, 4, 1), (7, 16, 2), (20, 16, 2), (20, 36, 4)])
def test_inverted_attention_matches_its_oracle(children, size, iterations):
    rule = unsettled(InvertedAttention(RoutingLayer(children, size, 3, size), InvertedAttentionOptions(iterations)))
    poses, parents = random_poses(2, children, size), None
    for _ in range(iterations):
        parents = yaocaps.routing_pass(poses, rule, parents)
    sources = [poses, *rule.parameters()]
    assert_same_with_gradients(rule(Capsules(poses)).poses, parents, sources)
    assert_same_with_gradients(rule.mean_votes(Capsules(poses)), yaocaps.votes(poses, rule).mean(1), sources)


@pytest.mark.parametrize("stride", [1, 2])
def test_windowed_attention_matches_its_oracle(stride):
    rule = unsettled(WindowedAttention(RoutingLayer(2, 9, 5, 9), InvertedAttentionOptions(), stride))
    poses = random_poses(2, 5, 8, 2, 9)
    wanted = yaocaps.window_pass(poses, rule, stride, yaocaps.window_pass(poses, rule, stride))
    assert_same_with_gradients(rule(Capsules(poses)).poses, wanted, [poses, *rule.parameters()])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("size", [9, 16])
def test_fm_agreement_matches_its_oracle(size, training):
    rule = unsettled(FmAgreement(RoutingLayer(7, size, 3, size), Options())).train(training)
    poses = random_poses(2, 7, size)
    votes, sources = fmcaps.unit_votes(poses, rule, training), [poses, *rule.parameters()]
    parents = rule(Capsules(poses))
    assert_same_with_gradients(parents.poses, fmcaps.agreement(votes), sources)
    assert_same_with_gradients(parents.presence(), fmcaps.agreement(votes).sum(2), sources)
    assert_same_with_gradients(rule.mean_votes(Capsules(poses)), votes.mean(1), sources)


@pytest.mark.parametrize(("children", "bias"), [(7, False), (20, True)])
def test_self_attention_matches_its_oracle(children, bias):
    rule = unsettled(SelfAttention(RoutingLayer(children, 4, 3, 6, bias), Options()))
    poses = random_poses(2, children, 4)
    wanted = efficient_capsnet.self_attention(efficient_capsnet.votes(poses, rule), rule)
    assert (rule.bias is not None) == bias
    assert_same_with_gradients(rule(Capsules(poses)).poses, wanted, [poses, *rule.parameters()])


@pytest.mark.parametrize(("kind", "options"), RULES)
def test_silent_children_give_finite_gradients(kind, options):
    poses = torch.zeros(2, 5, 16, requires_grad=True)
    parents = kind(RoutingLayer(5, 16, 3, 16), options).eval()(Capsules(poses))
    (parents.poses.sum() + parents.presence().sum()).backward()
    assert parents.poses.isfinite().all()
    assert poses.grad.isfinite().all()


@pytest.mark.parametrize(("kind", "options"), RULES)
def test_parents_stay_in_float32_under_autocast(kind, options):
    rule, children = kind(RoutingLayer(20, 16, 3, 16), options).eval(), Capsules(torch.randn(2, 20, 16))
    wanted = rule(children).poses
    with torch.autocast("cpu", torch.bfloat16):
        found = rule(children).poses
    torch.testing.assert_close(found, wanted, rtol=0, atol=0.05 * wanted.abs().max().item())


@pytest.mark.parametrize(("kind", "options"), RULES[:2])
@pytest.mark.parametrize(("child_size", "parent_size"), [(8, 8), (4, 16)])
def test_matrix_rules_refuse_other_poses(kind, options, child_size, parent_size):
    with pytest.raises(RobcapsError, match="square pose matrices of one size"):
        kind(RoutingLayer(5, child_size, 3, parent_size), options)
