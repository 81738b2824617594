import torch


def timeless(result):
    """A result as a dictionary, without what says how it was come by."""
    stored = result if isinstance(result, dict) else result.to_dict()
    provenance = {key: value for key, value in stored["provenance"].items() if key not in ("seconds", "processes")}
    return stored | {"provenance": provenance}


def assert_same(one, other):
    for name, part in timeless(one).items():
        assert part == timeless(other)[name], (part, timeless(other)[name])
    for ours, theirs in zip(one.examples, other.examples, strict=True):
        assert ours.position == theirs.position
        assert torch.equal(ours.clean, theirs.clean)
        assert torch.equal(ours.adversarial, theirs.adversarial)
