"""A transformers pipeline builds a DataLoader, but pads and takes apart batches by a size of its own."""

from __future__ import annotations

from typing import Any

from ... import hooks
from .. import guess, options
from ..loaders import is_more_than_a_warm_up
from ..shield import replace, shielded
from ..tracker import Tracker


def install(tracker: Tracker) -> None:
    loaders = tracker.loaders

    @shielded
    def size_to_build_for(inputs: Any, own: int) -> int | None:
        """None unless this call is the job. A pipeline that is built for one sample pads nothing."""
        if not is_more_than_a_warm_up(options.length(inputs)) or not loaders.job_infers():
            return None
        size: int = loaders.forced.get("batch_size", own)
        return max(size, 2) if tracker.driver else size

    @shielded
    def leave_alone(outputs: Any) -> None:
        loaders.pass_over(outputs.loader.loader)

    @shielded
    def follow_the_loader(pipeline: Any, outputs: Any, own: int) -> None:
        unpacker = outputs.loader
        loader, forward = unpacker.loader, unpacker.infer
        # It lets no second worker read a stream.
        loaders.correct(loader, batch_size=own, most_workers=1 if options.streams(loader) else None)
        loaders.role(loader).library_call = f"^({'|'.join(guess.names_of(pipeline))})$"

        def _forward(*args: Any, **kwargs: Any) -> Any:
            source = tracker.feed.latest
            if unpacker.loader_batch_size is not None and source is not None and source.unused:
                unpacker.loader_batch_size = source.unused[-1].samples
            return forward(*args, **kwargs)

        unpacker.infer = _forward

    def patch_class(pipeline: Any) -> None:
        get_iterator = pipeline.get_iterator

        @replace(pipeline, "get_iterator")
        def _get_iterator(self: Any, inputs: Any, num_workers: int, batch_size: int, *rest: Any) -> Any:
            size = size_to_build_for(inputs, batch_size)
            outputs = get_iterator(self, inputs, num_workers, size or batch_size, *rest)
            if size is None:
                leave_alone(outputs)
            else:
                follow_the_loader(self, outputs, batch_size)
            return outputs

    @shielded
    def patch(module: Any) -> None:
        patch_class(module.Pipeline)
        patch_class(module.ChunkPipeline)

    hooks.when_imported("transformers.pipelines.base", patch)
