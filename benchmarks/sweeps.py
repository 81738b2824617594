"""What a sweep's short cuts cost: its verdicts beside those of attacking every budget in full."""

import argparse

import robcaps
from benchmarks import subjects
from benchmarks.matrix import data, tuning, zoo
from benchmarks.matrix.attack_cells import SWEEP
from benchmarks.matrix.measuring import Settings
from robcaps_core.devices import choose_device

CASES = (
    ("lenet", "linf", 1000),
    ("lenet", "l2", 1000),
    ("own-module", "linf", 128),
    ("fmcaps", "linf", 96),
    ("shallowcaps", "linf", 64),
)


def compare(subject: str, norm: str, count: int, budget: float, device: str) -> None:
    model, labelled = zoo.ours(subject, device), data.draw(zoo.SUBJECTS[subject].data, count, device)
    budgets = [budget * share for share in SWEEP]
    short, full = (
        robcaps.evaluate(model, labelled, "pgd", eps=budgets, norm=norm, seed=1, exhaustive=exhaustive)
        for exhaustive in (False, True)
    )
    subjects.report(
        choose_device(device),
        subject=subject,
        norm=norm,
        images=count,
        fell_later=int((short.records.fooled_at > full.records.fooled_at).sum()),
        fell_sooner=int((short.records.fooled_at < full.records.fooled_at).sum()),
        pairs=short.provenance["pairs"],
        gradients=[round(result.provenance["passes"]["gradient"] / count, 1) for result in (short, full)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    settings = Settings(parser.parse_args().device)
    # These fork, so they come before this process computes anything.
    for subject, _, _ in CASES:
        tuning.have_trained(subject, settings)
    budgets = [tuning.half_budget(subject, norm, settings) for subject, norm, _ in CASES]
    for case, budget in zip(CASES, budgets, strict=True):
        compare(*case, budget, settings.device)


if __name__ == "__main__":
    main()
