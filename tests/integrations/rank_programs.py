"""What each process of test_ranks.py runs: `python rank_programs.py PROGRAM FOLDER`."""

import copy
import datetime
import json
import os
import signal
import sys
import time
from pathlib import Path

from language_models import (
    VOCABULARY,
    loss_row_by_row,
    numbered_rows,
    recording_trainer,
    small_classifier,
    small_model,
)

import fastbatch as fb
from fastbatch.integrations.torch import data_loader
from fastbatch.integrations.transformers import Collator

ROWS = fb.Ragged.from_rows(numbered_rows(61))
STEPS_BEFORE_KILL = 3
PATIENCE = datetime.timedelta(minutes=5)


def new_sampler():
    return fb.BatchSampler(fb.cluster, ROWS.lengths, seed=1, max_tokens=40)


USED_BEFORE_THE_GROUP = new_sampler()
assert len(USED_BEFORE_THE_GROUP) and next(iter(USED_BEFORE_THE_GROUP))


def wait_for_every_rank(folder):
    """Unlike a barrier, this leaves no rank reading from one that has gone on to end."""
    world_size = os.environ["WORLD_SIZE"]
    (folder / f"{os.environ['RANK']}-of-{world_size}.arrived").touch()
    deadline = time.monotonic() + PATIENCE.total_seconds()
    while len(list(folder.glob(f"*-of-{world_size}.arrived"))) < int(world_size):
        if time.monotonic() > deadline:
            raise TimeoutError("another rank never arrived")
        time.sleep(0.05)


def plain_loop(folder, report):
    """Trains to the end of the second epoch. A run from scratch is killed within that epoch."""
    import torch

    model = torch.nn.Embedding(VOCABULARY, 4)
    loader = fb.DataSet.open({"ids": ROWS}).loader(max_tokens=40, seed=1)
    checkpoint = folder / "checkpoint.pt"
    if resumed := checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    batches = data_loader(loader, num_workers=1, multiprocessing_context="fork")
    for epoch in range(loader.epoch, 2):
        for step, batch in enumerate(batches, 1):
            parallel(batch["ids"]).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            report(f"epoch {epoch}", batch["ids"][:, 0].tolist())
            if not resumed and (epoch, step) == (1, STEPS_BEFORE_KILL):
                if torch.distributed.get_rank() == 0:
                    state = {"model": model.state_dict(), "loader": loader.state_dict(step)}
                    torch.save(state, checkpoint)
                wait_for_every_rank(folder)
                os.kill(os.getpid(), signal.SIGKILL)
    report("weights", model.weight.sum().item())


def hugging_face(folder, report):
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = fb.DataSet.open({"ids": ROWS}).loader(max_tokens=40, seed=1)
    loader = accelerator.prepare(data_loader(loader, accelerator=accelerator))
    for epoch in range(2):
        for batch in loader:
            gathered = accelerator.gather_for_metrics(batch["ids"][:, 0].tolist())
            report(f"accelerate {epoch}", gathered)

    try:
        half = fb.BatchSampler(fb.group, 61, rank=0, world_size=2, batch_size=4)
        data_loader(list, half, accelerator=accelerator)
    except ValueError as error:
        report("same rank", str(error))
    own = torch.utils.data.DataLoader(range(61), batch_sampler=new_sampler())
    for unprepared in (data_loader(list, new_sampler()), own):
        try:
            accelerator.prepare(unprepared)
        except ValueError as error:
            report("sharded again", str(error))
    # Accelerate builds a mesh only on GPUs.
    for axis in ("tp", "cp", "dp_shard"):
        mesh = torch.distributed.init_device_mesh("cpu", (2,), mesh_dim_names=(axis,))
        accelerator.state.device_mesh = mesh
        report(axis, list(data_loader(fb.Loader(list, new_sampler()), accelerator=accelerator)))
    accelerator.state.device_mesh = None

    collator = Collator(ROWS)
    arguments = {"num_train_epochs": 2, "save_strategy": "steps", "save_steps": 11}
    keywords = {"train_dataset": collator, "batch_sampler": new_sampler()}
    trainer = recording_trainer(folder, arguments, **keywords)
    trainer.train()
    report("trained", trainer.seen)
    resumed = recording_trainer(folder, {"num_train_epochs": 2}, **keywords)
    resumed.train(str(folder / "checkpoint-11"))
    report("resumed", resumed.seen)

    model = small_model()
    report("true loss", loss_row_by_row(model, ROWS.tolist()))
    for across_ranks in (True, False):
        trainer = recording_trainer(
            folder,
            {"average_tokens_across_devices": across_ranks},
            copy.deepcopy(model),
            eval_dataset=collator,
            eval_batch_sampler=new_sampler(),
            compute_metrics=lambda output: {"labels": int((output.label_ids >= 0).sum())},
        )
        metrics = trainer.evaluate()
        report("evaluated", [metrics["eval_loss"], metrics["eval_labels"]])
    report("predicted", [row[row >= 0].tolist() for row in trainer.predict(collator).label_ids])

    model, ids = small_classifier(), torch.arange(2, 24).view(11, 2)
    trainer = recording_trainer(
        folder,
        {"include_for_metrics": ["loss"]},
        model,
        eval_dataset=[{"input_ids": row, "labels": int(row[0] > 9)} for row in ids],
        eval_batch_sampler=fb.BatchSampler(fb.group, 11, batch_size=4),
        compute_metrics=lambda output: {"line_loss": float(output.losses.mean())},
    )
    metrics = trainer.evaluate()
    report("classified", [metrics["eval_loss"], metrics["eval_line_loss"]])
    report("true class loss", model(ids, labels=(ids[:, 0] > 9).long()).loss.item())
    report("averaging", trainer.args.average_tokens_across_devices)


def lightning_trainer(**options):
    from lightning.pytorch.plugins.environments import TorchElasticEnvironment
    from lightning_models import new_trainer

    ranks = {"strategy": "ddp", "devices": int(os.environ["WORLD_SIZE"])}
    return new_trainer(plugins=[TorchElasticEnvironment()], **ranks, **{"max_epochs": 4} | options)


def lightning_killed(folder, report):
    from lightning import Callback
    from lightning_models import FORKED, Recorder, fit, new_loader

    class Kill(Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, step):
            if (trainer.current_epoch, step + 1) == (1, STEPS_BEFORE_KILL):
                trainer.save_checkpoint(folder / "killed.ckpt")
                report("killed", model.seen)
                wait_for_every_rank(folder)
                os.kill(os.getpid(), signal.SIGKILL)

    report("undisturbed", fit(trainer := lightning_trainer()))
    report("predicted", trainer.predict(Recorder(), data_loader(new_loader(), trainer=trainer)))
    model = Recorder()
    trainer = lightning_trainer(max_epochs=1, use_distributed_sampler=False)
    trainer.fit(model, data_loader(fb.Loader(list, USED_BEFORE_THE_GROUP)))
    report("plain", model.seen)
    fit(lightning_trainer(callbacks=[Kill()]), **FORKED)


def lightning_resumed(folder, report):
    from lightning_models import FORKED, fit

    report("resumed", fit(lightning_trainer(), folder / "killed.ckpt", **FORKED))


def main(program, folder):
    """Joins the process group, and runs `program(folder, report)`."""
    import torch.distributed

    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/meeting-of-{world_size}",
        rank=rank,
        world_size=world_size,
        timeout=PATIENCE,
    )
    with open(folder / f"{rank}-of-{world_size}.jsonl", "w", buffering=1) as log:
        program(folder, lambda *entry: print(json.dumps(entry), file=log))
    wait_for_every_rank(folder)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(globals()[sys.argv[1]], Path(sys.argv[2]))
