"""Replayed passes, and verdicts that are given in bulk, change no result."""

import pytest
import torch
from torch import nn

import robcaps
from robcaps_attack_gradient import loop
from robcaps_core import progress
from robcaps_core.evaluation import graphs, victim
from tests.toys import Apply, Counting


class Recorded:
    """Behaves as a CUDA graph does: one shape, and outputs and a gradient that the next call overwrites."""

    def __init__(self, forward, example):
        self.forward, self.shape, self.outputs, self.replays = forward, example.shape, (), 0

    def __call__(self, images):
        assert images.shape == self.shape
        for output in self.outputs:
            output.data.fill_(torch.nan)
        inputs = images.view_as(images)
        inputs.register_hook(self.outputs_too)
        self.outputs, self.replays = tuple(output * 1 for output in self.forward(inputs)), self.replays + 1
        return self.outputs

    def outputs_too(self, gradient):
        self.outputs += (gradient,)


def problem(count=45):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 4, bias=False))
    images = torch.rand(count, 1, 8, 8)
    return model, images, model(images).argmax(1)


@pytest.fixture
def with_graphs(monkeypatch):
    """Turns graphs on for the CPU, made by `capture`, and returns the list of those that were made."""

    def start(capture=Recorded):
        made, examine = [], victim.Victim._examine

        def as_on_a_gpu(self, examples):
            examine(self, examples)
            self.graphs, self.smallest_batch = {}, 2

        monkeypatch.setattr(victim.Victim, "_examine", as_on_a_gpu)
        monkeypatch.setattr(graphs.Replayed, "_capture", lambda s, x: made.append(capture(s._forward, x)) or made[-1])
        return made

    return start


def test_batches_are_padded_to_a_few_sizes_and_counted_without_the_padding(with_graphs):
    model, *data = problem()
    options = {"eps": [0.01, 0.03, 0.1], "device": "cpu", "batch_size": 20}
    plain, sizes = robcaps.evaluate(model, data, "pgd", **options), []
    with_graphs()
    model[1].register_forward_hook(lambda layer, inputs, output: sizes.append(len(output)))
    padded = robcaps.evaluate(model, data, "pgd", **options)
    assert set(sizes[-50:]) <= {20, 10, 5, 3, 2}
    assert padded.provenance["passes"]["verdict"] == plain.provenance["passes"]["verdict"]
    assert padded.records.fooled_at.tolist() == plain.records.fooled_at.tolist()


@pytest.mark.parametrize("attack", ["pgd", "apgd", "deepfool"])
def test_replays_give_the_same_examples(with_graphs, attack):
    arguments, options = (*problem(), attack), {} if attack == "deepfool" else {"eps": 0.02, "norm": "l2"}
    plain = robcaps.attack(*arguments, device="cpu", **options)
    made = with_graphs()
    replayed = robcaps.attack(*arguments, device="cpu", batch_size=7, **options)
    torch.testing.assert_close(replayed.adversarial, plain.adversarial, atol=1e-3, rtol=0)
    assert attack == "deepfool" or sum(graph.replays for graph in made) > 20


def refused(forward, example):
    raise RuntimeError("operation not permitted when stream is capturing")


def stuck_on_its_example(forward, example):
    return lambda images: forward(example.detach() + images - images.detach())


@pytest.mark.parametrize("capture", [refused, stuck_on_its_example])
def test_a_failed_or_wrong_capture_is_not_used(with_graphs, capture):
    plain = robcaps.attack(*problem(), "mim", eps=0.01, device="cpu")
    with_graphs(capture)
    assert torch.equal(robcaps.attack(*problem(), "mim", eps=0.01, device="cpu").adversarial, plain.adversarial)


@pytest.mark.parametrize("options", [{}, {"momentum": 1}, {"early_stop": False}, {"restarts": 2}, {"steps": 7}])
def test_waiting_for_a_verdict_changes_no_record(monkeypatch, options):
    model, *data = problem()

    def records():
        budgets = [0.005, 0.01, 0.02, 0.04, 0.08, 0.2]
        return robcaps.evaluate(model, data, "pgd", eps=budgets, device="cpu", batch_size=1, samples=12, **options)

    in_bulk = records().records.to_dict()
    monkeypatch.setattr(loop, "_STEPS_BETWEEN_VERDICTS", 1)
    assert records().records.to_dict() == in_bulk
    assert len(set(in_bulk["fooled_at"])) > 2


@pytest.mark.parametrize("attack", ["pgd", "mim"])
def test_runs_take_turns_in_whole_batches_and_each_gets_every_step(attack):
    model, *data = problem()
    options, sizes = {"eps": 0.02, "norm": "l2", "steps": 20, "early_stop": False, "device": "cpu"}, []
    at_once = robcaps.attack(model, *data, attack, batch_size=45, **options)
    model[1].register_forward_hook(lambda layer, inputs, output: sizes.append(len(output) * output.requires_grad))
    in_turns = robcaps.attack(model, *data, attack, batch_size=20, **options)
    torch.testing.assert_close(in_turns.adversarial, at_once.adversarial, atol=1e-5, rtol=0)
    assert sizes.count(20) == 45


def test_progress_keeps_pace_with_runs_that_take_turns():
    model, *data = problem(39)
    done, shown = [], []
    model[1].register_forward_hook(lambda *_: shown.append(sum(done)))
    with progress.reporting_to(Counting("Attacking", done)):
        robcaps.attack(model, *data, "pgd", eps=0.02, early_stop=False, device="cpu", batch_size=20)
    steps = [amount for amount in shown if amount]
    assert steps[len(steps) // 2] == pytest.approx(39 / 2, rel=0.15)
    assert sum(done) == pytest.approx(39)


@pytest.mark.parametrize("attack", ["pgd", "mim"])
@pytest.mark.parametrize("early_stop", [True, False])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_step_never_waits_for_the_device(monkeypatch, attack, early_stop, device):
    """On a CPU the operators that would wait are listed. Cross-entropy alone looks there, and margins never."""
    waiting, step = [], loop.SteppedAttack._step

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            masks = "index" in str(func) and isinstance(args[1], list) and args[1][0].dtype == torch.bool
            if masks or any(name in str(func) for name in ("_local_scalar_dense", "nonzero", "masked_select")):
                waiting.append(func)
            return func(*args, **(kwargs or {}))

    def watched(*arguments):
        with Watch(), graphs._refusing_host_syncs(torch.device(device)):
            return step(*arguments)

    monkeypatch.setattr(loop.SteppedAttack, "_step", watched)
    monkeypatch.setattr(graphs, "_PASSES_BEFORE_CAPTURE", 10**9)
    model, *data = problem()
    options = {"objective": "margin"} if device == "cpu" else {}
    result = robcaps.evaluate(model, data, attack, eps=[0.01, 0.1], early_stop=early_stop, device=device, **options)
    assert result.provenance["passes"]["gradient"] > 100
    assert not waiting


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["deepcaps", "shallowcaps", "yaocaps", "fmcaps", "resnet20"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_our_models_are_captured_on_a_gpu(monkeypatch, name, precision):
    adopted, adopt = [], graphs.Replayed._adopt
    monkeypatch.setattr(graphs.Replayed, "_adopt", lambda *given: adopted.append(adopt(*given)) or adopted[-1])
    model = robcaps.build_model(name, shape=(3, 32, 32), classes=10, seed=0)
    data = torch.rand(20, 3, 32, 32), torch.arange(20) % 10
    robcaps.attack(model, *data, "bim", eps=0.01, early_stop=False, precision=precision, device="cuda")
    assert adopted == [True]


@pytest.mark.cuda
def test_a_model_that_reads_values_on_the_host_runs_without_graphs():
    model, images, labels = problem()
    reading = Apply(model, lambda model, images: model(images) * float(images.max() <= 1))
    found, plain = (robcaps.attack(item, images, labels, "mim", eps=0.01, device="cuda") for item in (reading, model))
    assert torch.equal(found.success, plain.success)
