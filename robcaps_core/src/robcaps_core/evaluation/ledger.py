"""Doing an evaluation a chunk at a time, so that chunks can be shared among processes and kept on disk."""

import functools
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from robcaps_core import distributed, fingerprints, storage
from robcaps_core.models.checkpoints import read_tensors, write_tensors
from robcaps_core.progress import Advance, listener

Content = dict[str, Any]  # what JSON holds, and CPU tensors at any depth

_CHUNK = ".robcaps-chunk"


class Ledger:
    """With a `path` for its result, it keeps each chunk beside that until the result is written."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._calls = path, 0
        self.earlier_seconds = 0.0  # spent on the chunks that were read back

    def chunks(
        self,
        tasks: Tensor,
        most: int,
        work: Callable[[Tensor], Content],
        tallies: Sequence[Counter[str]],
        advance: Advance,
    ) -> Iterator[tuple[Tensor, Content]]:
        """Yield the rows of `tasks`, at `most` so many at a time, with what `work` makes of them.

        What `work` adds to the `tallies` is counted wherever and whenever it was done.
        """
        self._calls += 1
        rank, size = distributed.rank(), distributed.world_size()
        chunks = tasks.split(min(most, math.ceil(len(tasks) / size)))
        for start in range(0, len(chunks), size):
            batch = chunks[start : start + size]
            files = [self._file(chunk) for chunk in batch]
            entries = distributed.from_first(functools.partial(self._read_back, files))
            is_mine = rank < len(batch) and entries[rank] is None
            done = distributed.gather(functools.partial(_measured, work, batch[rank] if is_mine else None, tallies))
            for number, (chunk, file, kept, new) in enumerate(zip(batch, files, entries, done, strict=False)):
                if new and file and not rank:
                    _write(file, new)
                entry = new or kept
                assert entry is not None
                for tally, spent in zip(tallies, entry["tallies"], strict=True):
                    tally.update(spent)
                if not (new and number == rank):  # `work` reports its own progress
                    advance(len(chunk))
                yield chunk, entry["content"]

    def result(self) -> Content | None:
        return distributed.from_first(lambda: _read(self._path))

    def finish(self, content: Callable[[], Content]) -> None:
        """Keep the result in place of its chunks."""
        if self._path and not distributed.rank():
            _write(self._path, content())
            for file in self._path.parent.glob(f"{self._path.stem}-*{_CHUNK}"):
                file.unlink(missing_ok=True)

    def _file(self, chunk: Tensor) -> Path | None:
        """A sweep makes the same calls in the same order, given the same outcomes."""
        if self._path is None:
            return None
        return self._path.with_name(f"{self._path.stem}-{self._calls}-{fingerprints.tensor_hash([chunk])[:16]}{_CHUNK}")

    def _read_back(self, files: Sequence[Path | None]) -> list[Content | None]:
        entries = [_read(file) for file in files]
        seconds = max((entry["seconds"] for entry in entries if entry), default=0.0)
        if seconds and not self.earlier_seconds:
            listener().note("Resuming an interrupted evaluation.")
        self.earlier_seconds += seconds
        return entries


@contextmanager
def open_ledger(store: storage.PathLike | None, key: Callable[[], str | None]) -> Iterator[Ledger]:
    """Hold the evaluation's place in the store, if there is one. Only process 0 touches the disk."""
    with ExitStack() as stack:

        def claim() -> Path | None:
            if store is None:
                return None
            if (name := key()) is None:
                listener().note("Some source cannot be read, as in a notebook, so this evaluation is not stored.")
                return None
            path = storage.writable_folder(store) / f"{name[:32]}.safetensors"
            stack.enter_context(storage.locked(path, "making the same evaluation"))
            storage.remove_abandoned(path.parent, _CHUNK)
            return path

        yield Ledger(distributed.from_first(claim))


def _measured(work: Callable[[Tensor], Content], chunk: Tensor | None, tallies: Sequence[Counter[str]]) -> Content:
    if chunk is None:
        return {}
    started, before = time.perf_counter(), [tally.copy() for tally in tallies]
    content = work(chunk)
    spent = [tally - earlier for tally, earlier in zip(tallies, before, strict=True)]
    for tally, amount in zip(tallies, spent, strict=True):
        tally.subtract(amount)
    return {"content": content, "tallies": spent, "seconds": time.perf_counter() - started}


def _write(path: Path, content: Content) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> Content:
        tensors[name := str(len(tensors))] = tensor
        return {"$tensor": name}

    text = json.dumps(content, default=set_aside)
    write_tensors(path, tensors, {"text": text, "sha256": _checksum(text, tensors)})


def _read(path: Path | None) -> Content | None:
    if path is None or not path.exists():
        return None
    try:
        tensors, stored = read_tensors(path)
        if stored and stored["sha256"] == _checksum(stored["text"], tensors):
            return dict(json.loads(stored["text"], object_hook=lambda item: tensors.get(item.get("$tensor", ""), item)))
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError):
        pass
    listener().note(f"{path} is damaged, and is made again.")
    return None


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    return fingerprints.settings_hash([text, fingerprints.tensor_hash(tensors[name] for name in sorted(tensors))])
