"""What each process of test_two_ranks.py runs."""

import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parent.parent))
from language_models import mixture_of, numbered_rows, recording_trainer, small_model
from rank_programs import main

import fastbatch as fb
from fastbatch.integrations.transformers import BatchSamplerMixin, Collator

ROWS = numbered_rows(21)
PADDED = Collator(ROWS)


def new_sampler(collator=PADDED, **options):
    return fb.BatchSampler(fb.cluster, collator.lengths, max_tokens=40, **options)


def error_of(attempt):
    try:
        attempt()
    except ValueError as error:
        return str(error)
    return None


def wrong_ranks(folder, report):
    same = new_sampler(rank=0, world_size=2)
    trainer = recording_trainer(
        folder, {}, train_dataset=PADDED, batch_sampler=same, eval_batch_sampler=lambda _: same
    )
    report("same rank", error_of(trainer.get_train_dataloader))
    report("same rank", error_of(lambda: trainer.get_eval_dataloader(PADDED)))

    # As if each process had filtered the data in its own way.
    count = 8 + 4 * trainer.args.process_index
    rows, sampler = Collator(ROWS[:count]), fb.BatchSampler(fb.group, count, batch_size=2)
    keywords = {"train_dataset": rows, "eval_dataset": rows}
    trainer = recording_trainer(
        folder, {}, batch_sampler=sampler, eval_batch_sampler=sampler, **keywords
    )
    report("unequal steps", [error_of(trainer.train), error_of(trainer.evaluate)])


def preferences(folder, report):
    """Steps in which one rank has one pair and the other three."""
    import trl
    from datasets import Dataset
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"end": 0, "pad": 1, "ask": 2, "yes": 3, "no": 4}, "pad"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="pad")
    chosen = [" yes" * count for count in (1, 2, 3, 20)]
    pairs = Dataset.from_dict({"prompt": ["ask"] * 4, "chosen": chosen, "rejected": [" no"] * 4})

    def by_budget(dataset):
        lengths = fb.Ragged.from_arrow(dataset["chosen_ids"]).lengths
        return fb.BatchSampler(fb.cluster, lengths, max_tokens=24)

    config = small_model().config
    config.num_labels = 1
    scorer = AutoModelForSequenceClassification.from_config(config)
    for kind, model, keywords in [
        ("DPO", small_model(), {"ref_model": small_model()}),
        ("Reward", scorer, {}),
    ]:
        base = getattr(trl, f"{kind}Trainer")
        settings = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True}
        settings |= {"save_strategy": "no", "learning_rate": 0.01, "per_device_eval_batch_size": 2}
        trainer = type("Batched", (BatchSamplerMixin, base), {})(
            model,
            args=getattr(trl, f"{kind}Config")(str(folder), **settings),
            train_dataset=pairs,
            eval_dataset=pairs,
            processing_class=tokenizer,
            batch_sampler=by_budget,
            eval_batch_sampler=by_budget,
            **keywords,
        )
        trainer.train()
        after = trainer.evaluate()["eval_loss"]
        trainer.eval_batch_sampler = None
        (batch,) = trainer.get_train_dataloader()
        losses = {"loss": after, "loss by TRL": trainer.evaluate()["eval_loss"]}
        report(kind, {"pairs": len(batch["input_ids"]) // 2, **losses})


def tensor_parallel(folder, report):
    from accelerate import Accelerator
    from transformers import AutoModelForCausalLM
    from transformers.distributed import DistributedConfig

    model = AutoModelForCausalLM.from_pretrained(
        folder / "model", distributed_config=DistributedConfig(tp_size=2)
    )
    # accelerate would refuse tensor parallelism on CPUs, though PyTorch can do it.
    with mock.patch.object(Accelerator, "multi_device", True):
        trainer = recording_trainer(
            folder,
            {"num_train_epochs": 1},
            model,
            train_dataset=PADDED,
            batch_sampler=new_sampler,
            eval_batch_sampler=new_sampler,
        )
    report("loss", trainer.evaluate(PADDED)["eval_loss"])
    report("predicted", [row[row >= 0].tolist() for row in trainer.predict(PADDED).label_ids])
    trainer.train()
    report("trained", trainer.seen)
    trainer.batch_sampler = new_sampler(rank=trainer.args.process_index, world_size=2)
    report("global rank", error_of(trainer.get_train_dataloader))


def pretraining(folder, report):
    """Saves after two steps of two batches, and resumes from there with other weights."""

    def train(mixture, checkpoint, **arguments):
        saving = {"save_strategy": "steps", "save_steps": 2}
        trainer = recording_trainer(folder / "mixture", saving | arguments, train_dataset=mixture)
        blocks = []

        def note(model, _, inputs):
            if model.training:  # and not under check_packing
                blocks.append(inputs["input_ids"].tolist())

        trainer.model.register_forward_pre_hook(note, with_kwargs=True)
        trainer.train(checkpoint)
        report("blocks", blocks)
        report("parameters", sum(each.sum().item() for each in trainer.model.parameters()))

    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    train(mixture_of(a=1, b=1), None, max_steps=3, **sizes)
    checkpoint = str(folder / "mixture" / "checkpoint-2")
    train(mixture_of(a=1, b=2, c=3), checkpoint, max_steps=5, per_device_train_batch_size=3)


def objects(folder, report):
    """Predictions that are a dict for each row, as in object detection."""

    def evaluate(as_prediction, **arguments):
        batches = []

        def note(result, compute_result=True):
            batches.append(result.predictions)
            return {}

        trainer = recording_trainer(
            folder,
            arguments,
            eval_dataset=PADDED,
            eval_batch_sampler=new_sampler,
            preprocess_logits_for_metrics=lambda _, labels: list(map(as_prediction, labels)),
            compute_metrics=note,
        )
        trainer.evaluate()
        return batches

    def as_dict(labels):
        return {"ids": labels[labels >= 0]}

    report("joined", error_of(lambda: evaluate(as_dict, eval_use_gather_object=True)))
    (batches,) = evaluate(as_dict, eval_use_gather_object=True, eval_do_concat_batches=False)
    report("objects", [row["ids"].tolist() for batch in batches for row in batch])
    batches = evaluate(lambda labels: labels[labels >= 0].tolist(), batch_eval_metrics=True)
    report("objects", [row for batch in batches for row in batch])


def sharded(folder, report):
    """Packs for models whose parameters are sharded by FSDP."""
    from transformers import AutoModelForCausalLM
    from transformers.distributed import DistributedConfig

    for name in ("model", "leaky"):
        model = AutoModelForCausalLM.from_pretrained(
            folder / name, distributed_config=DistributedConfig(fsdp_size=2)
        )
        data = {"train_dataset": Collator(ROWS, packed=True), "batch_sampler": new_sampler}
        trainer = recording_trainer(folder, {"max_steps": 2}, model, **data)
        report("sharded", [error_of(trainer.train), len(trainer.seen)])


def scenarios(folder, report):
    for scenario in (wrong_ranks, pretraining, preferences, objects, sharded, tensor_parallel):
        scenario(folder, report)


if __name__ == "__main__":
    main(scenarios, Path(sys.argv[2]))
