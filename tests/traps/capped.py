"""Opens files that claim absurd sizes, with little memory to spare, and prints each refusal. Run by test_sizes.py."""

import json
import resource
import sys
from pathlib import Path

import robcaps

SPARE_BYTES = 2**29


def refusal(path):
    try:
        if path.suffix in (".pt", ".safetensors"):
            robcaps.load_model("lenet" if path.suffix == ".pt" else None, "mnist-5k", weights=path)
        elif path.name.startswith("idx"):
            robcaps.load_dataset("mnist", data_dir=path)
        else:
            robcaps.load_dataset(robcaps.Choice(str(path), test_share=1, size=1024 if "enlarged" in path.name else 8))
    except robcaps.RobcapsError as error:
        return str(error)
    return "accepted"


if __name__ == "__main__":
    # Libraries map much address space as they load, so the cap comes after them.
    robcaps.build_model("shallowcaps", shape=(1, 28, 28), classes=100, filters=1)
    robcaps.load_dataset("mnist-5k")
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, used + SPARE_BYTES))
    seconds = round(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 20
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    print(json.dumps({path.name: refusal(path) for path in Path(sys.argv[1]).iterdir()}))
