"""torchdata's `StatefulDataLoader`, whose state is its sampler's."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from fastbatch.arrays.order import epoch_after
from fastbatch.integrations.counting_loader import CountingLoader
from fastbatch.loading import Sampler
from fastbatch.system.extras import require

StatefulDataLoader = require("torchdata.stateful_dataloader", "torch").StatefulDataLoader


class StatefulLoader(CountingLoader, StatefulDataLoader):  # type: ignore[misc, valid-type]
    """Its states have the keys of torchdata's own, so that those load too."""

    def state_dict(self) -> Any:
        if not isinstance(self.batch_sampler, Sampler):
            return super().state_dict()
        return {"_index_sampler_state": self.batch_sampler.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        sampler = self.batch_sampler
        if not (isinstance(sampler, Sampler) and state):
            super().load_state_dict(state)
            return
        # With workers, torchdata saved a snapshot and the steps that were taken after it.
        snapshot = state["_snapshot"]["_main_snapshot"] if "_snapshot" in state else state
        sampler.load_state_dict(snapshot["_index_sampler_state"])
        if steps := state.get("_steps_since_snapshot"):
            list(itertools.islice(sampler, steps))
            sampler.load_state_dict(sampler.state_dict())
        if state.get("_iterator_finished") and sampler.steps(sampler.epoch).end_after(0):
            sampler.set_epoch(epoch_after(sampler.epoch))
