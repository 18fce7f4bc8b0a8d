"""Which framework is calling a sampler. None says so, but the stack does."""

import sys
import traceback
from types import FrameType

# Each is the end of a module's name, since Lightning has two packages, and a function in it.
LIGHTNING_SETS_EPOCH = "fabric.utilities.data", "_set_sampler_epoch"
ACCELERATE_PREPARES = "accelerate.data_loader", "prepare_data_loader"
_ACCELERATE_ITERATES = "accelerate.data_loader", "__iter__"
_FABRIC_ITERATES = "fabric.wrappers", "__iter__"
_WORKERS_DRAW = "torch.utils.data.dataloader", "_try_put_index"


def runs(frame: FrameType | None, place: tuple[str, str]) -> bool:
    module, function = place
    if frame is None or frame.f_code.co_name != function:
        return False
    return bool(frame.f_globals.get("__name__", "").endswith(module))


def counts_passes(frame: FrameType | None) -> bool:
    """Whether it is a wrapper that sends its own count of passes, from 0, as the epoch."""
    return runs(frame, _ACCELERATE_ITERATES) or runs(frame, _FABRIC_ITERATES)


def is_drawing_ahead() -> bool:
    """Whether a loader is asking for batches before its loop does, and keeps no state for that."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith("torchdata."):
            return False
        if runs(frame, _WORKERS_DRAW) or runs(frame, _ACCELERATE_ITERATES):
            return True
    return False
