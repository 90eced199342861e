"""record(): hooks into a model's generate(), and keeps our own failures away from it."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._recorded_call import Call


class Recording:
    """What record() yields. `paths` lists the dumps so far, by call and by place in the batch."""

    def __init__(self, folder: str, top: int | None) -> None:
        self.paths: list[str] = []
        self.folder, self.top = folder, top
        self._failure: Exception | None = None  # the first
        self._said: set[str] = set()

    def _warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            try:
                warnings.warn(f"logit_sample.record: {text}", RuntimeWarning, stacklevel=1)
            except RuntimeWarning as warning:  # a filter made it an error, which would end the run
                print(warning, file=sys.stderr)


class _Guard:
    """Runs our part of one call of generate(). After a failure it only returns None."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._failed = recording, False

    def __call__(self, action: Callable[..., Any], *arguments: Any) -> Any:
        if not self._failed:
            try:
                return action(*arguments)
            except Exception as error:
                self._failed = True
                self._recording._failure = self._recording._failure or error
                self._recording._warn(f"a call is not recorded in full: {error!r}")
        return None


class _Hooks(threading.local):
    """Each hook gets the model's own method first. A thread has its own attributes."""

    NAMES = (
        "generate",
        "_get_logits_processor",
        "_get_stopping_criteria",
        "_get_candidate_generator",
    )

    def __init__(self, recording: Recording, model: Any) -> None:
        self.recording, self.model = recording, model
        self.call: Call | None = None
        self.guard = _Guard(recording)
        self.opened_here = False  # whether this thread opened the block
        self.keywords: dict[str, Any] | None = None  # of the generate() that is running

    def generate(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        outer = self.call, self.guard, self.keywords  # a model may be its own assistant
        self.call, self.guard, self.keywords = None, _Guard(self.recording), keywords
        assists = outer[0] or getattr(keywords.get("generation_config"), "is_assistant", False)
        before = len(self.recording.paths)
        try:
            result = method(*arguments, **keywords)
            self.guard(self._finish, result, None if assists else before)
            return result
        finally:
            self.call, self.guard, self.keywords = outer

    def _get_logits_processor(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        processors = method(*arguments, **keywords)
        self.guard = _Guard(self.recording)
        watched = self.guard(self._start, processors, arguments, keywords)
        return processors if watched is None else watched

    def _get_stopping_criteria(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        criteria = method(*arguments, **keywords)
        watched = self.call and self.guard(self._watch, self.call, criteria)
        return criteria if watched is None else watched

    def _get_candidate_generator(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self.call:
            self.guard(self.call.set_assisted)
        return method(*arguments, **keywords)

    def _start(self, processors: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        from ._recorded_call import Call

        config = arguments[0] if arguments else keywords["generation_config"]
        if getattr(config, "is_assistant", False):
            return None
        guarded = self.guard

        class Watched(type(processors)):  # type: ignore[misc]
            def __call__(self, input_ids: Any, scores: Any, **more: Any) -> Any:
                guarded(call.see_rows, input_ids, scores)
                return super().__call__(input_ids, scores, **more)

        watched = Watched(processors)
        inputs = keywords.get("model_kwargs") or {}
        self.call = call = Call(self.recording, self.model, config, watched, inputs, self.keywords)
        return watched

    def _watch(self, call: Call, criteria: Any) -> Any:
        guarded = self.guard
        # Only then does generate() pad a sequence that has ended.
        pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)

        class Watched(type(criteria)):  # type: ignore[misc]
            def __call__(self, input_ids: Any, scores: Any, **more: Any) -> Any:
                ended = super().__call__(input_ids, scores, **more)
                guarded(call.see_tokens, input_ids, ended if pads else None)
                return ended

        return Watched(criteria)

    def _finish(self, result: Any, dumps_before: int | None) -> None:
        if self.call:
            self.call.finish(result)
        if len(self.recording.paths) == dumps_before:
            raise ValueError(
                "nothing was recorded: this generate() has a loop of its own, or returns other"
                " sequences than its beams"
            )


class _Patch:
    """Replaces a model's methods once, for all the blocks that are open on it."""

    def __init__(self, model: Any) -> None:
        self.blocks: list[_Hooks] = []
        self._attributes = attributes = vars(model)
        names = [name for name in _Hooks.NAMES if hasattr(model, name)]
        self._own = {name: attributes[name] for name in names if name in attributes}
        self._ours = {name: self._wrap(name, getattr(model, name)) for name in names}
        attributes.update(self._ours)

    def undo(self) -> None:
        """A method that someone has since wrapped again stays. With no block, ours does nothing."""
        for name, ours in self._ours.items():
            if self._attributes.get(name) is ours:
                del self._attributes[name]
                if name in self._own:
                    self._attributes[name] = self._own[name]

    def _wrap(self, name: str, method: Any) -> Any:
        return functools.wraps(method)(functools.partial(self._call, name, method))

    def _call(self, name: str, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        blocks = self.blocks.copy()
        for hooks in [hooks for hooks in blocks if hooks.opened_here] or blocks:
            method = functools.partial(getattr(hooks, name), method)
        return method(*arguments, **keywords)


_patches: dict[int, _Patch] = {}  # by the id of the model
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextlib.contextmanager
def _hooked(model: Any, hooks: _Hooks) -> Iterator[None]:
    hooks.opened_here = True
    with _lock:
        patch = _patches[id(model)] = _patches.get(id(model)) or _Patch(model)
        patch.blocks.append(hooks)
    try:
        yield
    finally:
        with _lock:
            patch.blocks.remove(hooks)
            if not patch.blocks:
                _patches.pop(id(model)).undo()


@contextlib.contextmanager
def record(
    model: Any, folder: str | os.PathLike[str], *, top: int | None = None
) -> Iterator[Recording]:
    """Writes a dump to `folder` for each sequence that the model generates inside the block.

        with record(model, "runs/"):
            model.generate(**inputs, do_sample=True)

    `top` keeps only so many leading tokens of each row. generate() returns what it would without
    us. If a call cannot be recorded, the block raises that error when it ends.
    """
    if top is not None and (isinstance(top, str) or operator.index(top) < 1):
        raise ValueError(f"top must be a number of tokens, at least 1, not {top!r}")
    # A pipeline, PEFT and torch.compile each hold the model that generates.
    holder: Any = model if hasattr(model, "modules") else getattr(model, "model", None)
    parts = holder.modules() if hasattr(holder, "modules") else ()
    models = [part for part in parts if hasattr(type(part), "_get_logits_processor")]
    if not models:
        raise TypeError(f"a {type(model).__name__} is no transformers model that can generate")
    recording = Recording(os.path.abspath(folder), top and operator.index(top))
    os.makedirs(recording.folder, 0o700, exist_ok=True)
    tempfile.TemporaryFile(dir=recording.folder).close()  # fails now if dumps would later
    with contextlib.ExitStack() as stack:
        for part in models:
            stack.enter_context(_hooked(part, _Hooks(recording, part)))
        yield recording
    if recording._failure:
        raise recording._failure
