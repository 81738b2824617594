"""What every routing rule promises, alone and inside the capsule models."""

import torch

from robcaps.plugin_kit.contracts.check import Rules, refusal, require
from robcaps.plugin_kit.contracts.model import built, require_attack, require_gradients, require_training
from robcaps_core import Capsules, Choice, Routing, RoutingLayer
from robcaps_core.plugins.registry import registry

CHECKS = Rules()

_LAYER = RoutingLayer(children=6, child_size=16, parents=3, parent_size=16)  # rules with square poses take it too
_HOSTS = ("shallowcaps", "deepcaps", "shallowcaps-resnet18", "efficient-capsnet", "yaocaps", "fmcaps")


def _rule(choice: Choice, layer: RoutingLayer = _LAYER) -> Routing:
    rule: Routing = registry().create("routing", choice, layer)
    return rule.eval()


def _children(count: int, layer: RoutingLayer = _LAYER) -> Capsules:
    return Capsules(0.2 * torch.randn(count, layer.children, layer.child_size))


@CHECKS.rule(
    "Size the weights by `layer`, and take `children.presence()`, since activations may be None.",
    [(6, 16, 3, 16), (5, 8, 2, 12)],
)
def maps_children_to_parents(choice: Choice, *sizes: int) -> str | None:
    layer = RoutingLayer(*sizes)  # type: ignore[arg-type]
    if reason := refusal(lambda: _rule(choice, layer)):
        return reason
    rule, poses = _rule(choice, layer), _children(4, layer).poses
    shape = (4, layer.parents, layer.parent_size)
    for children in (Capsules(poses), Capsules(poses, torch.rand(poses.shape[:2]))):
        parents = rule(children)
        require(
            isinstance(parents, Capsules) and (parents.poses.shape, parents.presence().shape) == (shape, shape[:2]),
            "`forward` must return `robcaps.Capsules`, with poses (N, parents, parent_size) and any activations "
            "(N, parents).",
        )
        require(
            not rule.has_votes or rule.mean_votes(children).shape == shape,
            "`mean_votes` must return (N, parents, parent_size). Average over the children.",
        )
    return None


@CHECKS.rule("Allow for a batch of one.")
def keeps_samples_independent(choice: Choice) -> None:
    rule, children = _rule(choice), _children(4)
    together, alone = rule(children), rule(Capsules(children.poses[:1]))
    pairs = ((together.poses, alone.poses), (together.presence(), alone.presence()))
    require(
        all(torch.allclose(whole[:1], part, rtol=1e-3, atol=1e-6) for whole, part in pairs),
        "A sample is routed differently alone. Take no sum or softmax over the batch, and keep no state.",
    )


@CHECKS.rule("Avoid in-place changes of tensors that the gradient needs.")
def has_finite_gradients_for_silent_children(choice: Choice) -> None:
    rule, poses = _rule(choice), _children(2).poses
    poses[0], poses[1, 0] = 0, 0
    parents = rule(Capsules(poses.requires_grad_()))
    (parents.poses.square().sum() + parents.presence().square().sum()).backward()
    require(
        poses.grad is not None and poses.grad.isfinite().all() and poses.grad.any(),
        "No finite gradient reaches the children when some are zero. Add a small constant under each root, logarithm "
        "and division, and detach nothing.",
    )
    require_gradients(rule)


@CHECKS.rule("Take any sizes, or refuse with a `robcaps.RobcapsError`.", [(host,) for host in _HOSTS])
def works_in_a_model_or_is_refused(choice: Choice, host: str) -> str | None:
    if isinstance(model := built(host, shape=(1, 17, 17), classes=3, routing=choice), str):
        return model
    images = torch.rand(2, 1, 17, 17)
    require_training(model, images, 3)
    require_attack(model, images)
    return None
