"""record(): hooks into a model's generate(), and keeps our own failures away from it."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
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
        self._stopped = False
        self._said: set[str] = set()

    def _warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            try:
                warnings.warn(f"logit_sample.record: {text}", RuntimeWarning, stacklevel=1)
            except RuntimeWarning as warning:  # a filter made it an error, which would end the run
                print(warning, file=sys.stderr)

    def _guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """The first failure stops the recording. None is returned from then on."""
        if not self._stopped:
            try:
                return action(*arguments)
            except Exception as error:
                self._stopped = True
                self._warn(f"recording has stopped: {type(error).__name__}: {error}")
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
        self.keywords: dict[str, Any] | None = None  # of the generate() that is running

    def generate(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        outer = self.call, self.keywords  # a model may be its own assistant
        self.call, self.keywords = None, keywords
        before = len(self.recording.paths)
        try:
            result = method(*arguments, **keywords)
            self.recording._guarded(self._finish, result, None if outer[0] else before)
            return result
        finally:
            self.call, self.keywords = outer

    def _get_logits_processor(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        processors = method(*arguments, **keywords)
        watched = self.recording._guarded(self._start, processors, arguments, keywords)
        return processors if watched is None else watched

    def _get_stopping_criteria(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        criteria = method(*arguments, **keywords)
        watched = self.call and self.recording._guarded(self._watch, self.call, criteria)
        return criteria if watched is None else watched

    def _get_candidate_generator(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self.call:
            self.recording._guarded(self.call.set_assisted)
        return method(*arguments, **keywords)

    def _start(self, processors: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        from ._recorded_call import Call

        config = arguments[0] if arguments else keywords["generation_config"]
        if getattr(config, "is_assistant", False):
            return None
        guarded = self.recording._guarded

        class Watched(type(processors)):  # type: ignore[misc]
            def __call__(self, input_ids: Any, scores: Any, **more: Any) -> Any:
                guarded(call.see_rows, input_ids, scores)
                return super().__call__(input_ids, scores, **more)

        watched = Watched(processors)
        inputs = keywords.get("model_kwargs") or {}
        self.call = call = Call(self.recording, self.model, config, watched, inputs, self.keywords)
        return watched

    def _watch(self, call: Call, criteria: Any) -> Any:
        guarded = self.recording._guarded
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
            self.recording._warn("nothing was recorded: this generate() has a loop of its own")


@contextlib.contextmanager
def _hooked(model: Any, name: str, hook: Callable[..., Any]) -> Iterator[None]:
    own, method = vars(model).get(name), getattr(model, name)
    vars(model)[name] = functools.wraps(method)(functools.partial(hook, method))
    try:
        yield
    finally:
        if own is None:
            vars(model).pop(name, None)
        else:
            vars(model)[name] = own


@contextlib.contextmanager
def record(
    model: Any, folder: str | os.PathLike[str], *, top: int | None = None
) -> Iterator[Recording]:
    """Writes a dump to `folder` for each sequence that the model generates inside the block.

        with record(model, "runs/"):
            model.generate(**inputs, do_sample=True)

    `top` keeps only so many leading tokens of each row. generate() returns what it would without
    us. If the recording fails, it stops with one RuntimeWarning.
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
    with contextlib.ExitStack() as stack:
        for part in models:
            hooks = _Hooks(recording, part)
            for name in filter(functools.partial(hasattr, part), hooks.NAMES):
                stack.enter_context(_hooked(part, name, getattr(hooks, name)))
        yield recording
