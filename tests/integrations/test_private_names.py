"""Every private name of another package that the source leans on, and that each still exists.

Most are read with a default, or set on a subclass, so a rename would otherwise go unseen.
"""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import fastbatch as fb

# By framework: the module whose source must still have the names, and the names.
PRIVATE_NAMES = {
    "accelerate": {
        "accelerate.accelerator": "_is_accelerate_prepared _prepare_device_mesh",
        "accelerate.data_loader": "_drop_last _non_blocking _update_state_dict base_dataloader "
        "dl_state_dict iteration use_stateful_dataloader",
    },
    "datasets": {"datasets.arrow_dataset": "_indices"},
    "keras": {
        "keras.src.backend.tensorflow.trainer": "_maybe_symbolic_build",
        "keras.src.trainers.trainer": "_symbolic_build",
        "keras.src.trainers.data_adapters.py_dataset_adapter": "get_tf_dataset _data_shard_id "
        "_num_data_shards",
        "keras.src.trainers.epoch_iterator": "_enumerate_iterator _epoch_iterator _steps_seen",
    },
    "lightning": {
        "lightning.pytorch.loops.fit_loop": "_combined_loader _combined_loader_states_to_load "
        "_data_fetcher batch_progress limits max_batches restarting "
        "val_check_batch",
        "lightning.fabric.utilities.data": "_set_sampler_epoch",
        "lightning.pytorch.loops.fetchers": "length",
        "lightning.pytorch.utilities.combined_loader": "_iterator",
    },
    "torch": {
        "torch.utils.data.dataloader": "_index_sampler _try_put_index",
        "torchdata.stateful_dataloader.stateful_dataloader": "_index_sampler_state "
        "_iterator_finished _main_snapshot _snapshot _steps_since_snapshot",
    },
    "transformers": {
        "transformers.trainer": "_get_collator_with_removed_columns _internal_call "
        "_loss_shifts_labels _remove_unused_columns _set_signature_columns_if_needed "
        "_get_train_sampler _signature_columns gather_function",
        "transformers.utils.chat_template_utils": "_compile_jinja_template",
    },
    "the standard library": {
        "concurrent.futures.thread": "_max_workers",
        "concurrent.futures.process": "_max_workers",
        "multiprocessing.context": "get_spawning_popen",
    },
}
OWNERS = {owner: names.split() for by in PRIVATE_NAMES.values() for owner, names in by.items()}
# Private only in their spelling.
LOOKALIKES = {
    "_list",
    *("_asdict", "_field_defaults", "_fields", "_make", "_replace"),  # named tuples' methods
    *("_current_frames", "_getframe"),  # documented in sys
    "_abc_",  # the start of the names that ABCMeta adds to a class, which are passed over
    *("_input_ids", "_loss", "_mask", "_token", "_token_id", "_view"),  # the ends of names
    *("_data_files", "_delta_log"),  # in other tools' files
}


@pytest.mark.frameworks
@pytest.mark.parametrize("owner", OWNERS)
def test_each_private_name_exists(owner):
    source = inspect.getsource(importlib.import_module(owner))
    assert [name for name in OWNERS[owner] if not re.search(rf"\b{name}\b", source)] == []


def test_the_source_reads_no_private_name_that_is_not_listed():
    read, defined = set(), set()
    for path in Path(fb.__file__).parent.rglob("*.py*"):
        for node in ast.walk(
            ast.parse(path.read_text("utf-8") if path.suffix in (".py", ".pyi") else "")
        ):
            if isinstance(node, ast.Attribute):
                (read if isinstance(node.ctx, ast.Load) else defined).add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                read.add(node.value)
            elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                defined.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add(node.id)
    private = {name for name in read - defined if re.fullmatch(r"_[a-z]\w*", name)}
    assert private - LOOKALIKES <= {name for names in OWNERS.values() for name in names}
