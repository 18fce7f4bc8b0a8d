"""One attempt at a job of `prepare`, from checked options to a published corpus."""

import contextlib
import itertools
import os
import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.files.arrow_files import pa
from fastbatch.files.stores import InputFile, check_all_unchanged
from fastbatch.preparing.jobs import identity
from fastbatch.preparing.jobs.schedule import TaskRunner, new_running_flag, open_pool
from fastbatch.preparing.jobs.tasks import (
    Attempt,
    default_shard_bytes,
    split_into_tasks,
    worker_chunk_bytes,
)
from fastbatch.preparing.readers import conversion
from fastbatch.preparing.readers.fields import Request
from fastbatch.preparing.readers.masks import RecordKind
from fastbatch.preparing.readers.sampling import Sample, read_sample
from fastbatch.preparing.tokenizers.base import FunctionTokenizer, Tokenizer
from fastbatch.preparing.tokenizers.engines import serial_batches
from fastbatch.preparing.tokenizers.eos import closing_markers, eos_id, warn_of_unknown_eos
from fastbatch.preparing.tokenizers.fast import WrongIds
from fastbatch.preparing.tokenizers.special import check_same_choice
from fastbatch.store.draft import Draft
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.manifest import MANIFEST, read_manifest
from fastbatch.store.sidecars import History, Input, encode_history
from fastbatch.store.vocabulary import encode_vocabulary, tokenized_columns
from fastbatch.system.extras import require
from fastbatch.system.files import write_whole
from fastbatch.system.notices import collecting, notify, show

# Raise it when the split into tasks, a shard's notes or the row that a record becomes changes, so
# that older work is refused.
_DRAFT_VERSION = 5


class RunOptions(NamedTuple):
    """The arguments of `prepare` on which no row depends."""

    executor: str | Executor
    workers: int | None
    progress: bool | None
    overwrite: bool
    append: bool


class Job:
    """Makes or extends the corpus in `out`. `options` holds all else that its rows depend on."""

    def __init__(
        self,
        out: Path,
        tokenizer: Tokenizer,
        options: dict[str, Any],
        running: RunOptions,
        record_kind: RecordKind | None = None,
    ) -> None:
        self._record_kind = record_kind
        self._out, self._tokenizer, self._options, self._running = out, tokenizer, options, running
        self._skip = options["on_error"] == "skip"
        functions = [options["transform"]] if options["transform"] else []
        functions += [tokenizer.function] if isinstance(tokenizer, FunctionTokenizer) else []
        if options["transform_version"] and not functions:
            raise ValueError("transform_version is given, but no transform or tokenizer function")
        self._functions = identity.Functions(functions, options["transform_version"])
        self._stored = identity.stored_options(options | self._functions.options, tokenizer.name)

    def run(self, sources: Sequence[InputFile]) -> None:
        with serial_batches():  # again, since loading the tokenizer may have imported an engine
            if self._running.append and os.path.lexists(self._out / MANIFEST):
                self._append(sources, CorpusFolder(self._out, follow_links=False))
            else:
                self._create(sources)

    def _create(self, sources: Sequence[InputFile]) -> None:
        sample = self._sample(sources)
        history = self._history(sources, sample)
        try:
            draft = self._draft(sources, sample, history)
        except FileExistsError as error:
            if refusal := self._other_call(sources, history, str(error)):
                raise FileExistsError(refusal) from None
            return
        with draft:
            if not draft.complete:
                self._finish(draft, sources, sample, history)

    def _other_call(
        self, sources: Sequence[InputFile], history: History, refusal: str
    ) -> str | None:
        """None if this call made the corpus in `out`. Else `refusal`, or a more helpful one."""
        if sources[0].in_memory:
            return (
                f"{self._out} already holds a corpus, and records from memory cannot be "
                "recognised in it; pass overwrite=True to replace it, or append=True to add"
            )
        try:
            before = read_manifest(self._out).options
        except (ValueError, OSError):
            return refusal
        if doubt := self._functions.doubt(before, self._out, identity.AFRESH):
            return doubt
        options = self._functions.as_in(before, self._stored)
        if identity.is_same_call(before, options, sources, history.tokenizer):
            return None
        if self._record_kind and before.get("eos") == {} and self._stored["eos"]:
            return f"{refusal}; its rows have no end token, as with eos=False"
        with contextlib.suppress(ValueError, OSError):
            old = CorpusFolder(self._out, follow_links=False)
            if (made := old.history()) and made.definition != history.definition:
                return f"{refusal}. {identity.other_tokenizer(old, self._tokenizer.name)}"
        return refusal

    def _append(self, sources: Sequence[InputFile], old: CorpusFolder) -> None:
        identity.check_options(old, self._stored, self._functions)
        history = old.history()
        if history is None:
            self._restore_history(sources, old)
            return
        self._check_tokenizer(sources, old, history)
        new = identity.new_sources(old, history, sources)
        if not new:
            Draft.remove_leftovers(self._out)
            self._add_missing_vocabulary(old, history)
            return
        sample = self._sample(new)
        added = self._history(new, sample)
        identity.check_kinds(old, history, added.kinds)
        inputs, kinds = history.inputs + added.inputs, added.kinds | history.kinds
        with self._draft(new, sample, added, old) as draft:
            self._finish(draft, new, sample, history._replace(inputs=inputs, kinds=kinds), old)

    def _restore_history(self, sources: Sequence[InputFile], old: CorpusFolder) -> None:
        """Gives a history to a corpus without one, if its fingerprint says that these made it."""
        sample = self._sample(sources)
        history = self._history(sources, sample)
        recorded = identity.with_fingerprint(old.options, sources, history.tokenizer)
        if sources[0].in_memory or recorded != old.options:
            raise identity.no_history_error(old)
        with self._draft(sources, sample, history, old) as draft:
            draft.store_sidecars(_sidecars(history, self._vocabulary(history)), old.manifest)

    def _add_missing_vocabulary(self, old: CorpusFolder, history: History) -> None:
        path = old.sidecar_path("vocabulary")
        if not path.exists() and (vocabulary := self._vocabulary(history)):
            with contextlib.suppress(OSError):  # a call that adds no rows may find `out` read-only
                write_whole(path, vocabulary, path.parent)

    def _vocabulary(self, history: History) -> bytes | None:
        """The content of the vocabulary file, for a corpus that needs one."""
        tokens, columns = self._tokenizer.tokens(), tokenized_columns(history, self._stored)
        if tokens is None or not columns:
            return None
        delimiters = {*self._tokenizer.delimiters(), *map(eos_id, self._options["eos"].values())}
        # A chat ends as its template says, and not with the tokenizer's markers.
        texts = [] if self._record_kind else columns
        closing = closing_markers(self._tokenizer, self._options["eos"], texts)
        return encode_vocabulary(history.definition, columns, sorted(delimiters), tokens, closing)

    def _check_tokenizer(
        self, sources: Sequence[InputFile], old: CorpusFolder, history: History
    ) -> None:
        is_same = self._tokenizer.fingerprint([]) == history.definition
        # Two functions may have the same code, and differ only in the ids that they give.
        is_function = history.tokenizer != history.definition
        if is_same and is_function and (first := identity.first_source(history, sources)):
            sample = self._sample([first])
            is_same = not sample.texts or self._fingerprint(sample) == history.tokenizer
        if not is_same:
            raise identity.other_tokenizer_error(old, self._tokenizer.name)

    def _sample(self, sources: Sequence[InputFile]) -> Sample:
        return read_sample(sources, self._options, self._record_kind)

    def _fingerprint(self, sample: Sample) -> str:
        with collecting():  # a task tokenizes these texts again, and gives their notices
            return self._tokenizer.fingerprint(sample.texts)

    def _history(self, sources: Sequence[InputFile], sample: Sample) -> History:
        """The history of a corpus of only these sources, still without its engines."""
        request = sample.request
        kinds = {
            name: kind.plural for name, kind in zip(request.names, request.kinds) if sample.rows
        }
        inputs = [Input(*source) for source in sources]
        return History(
            inputs, [], kinds, self._fingerprint(sample), self._tokenizer.fingerprint([])
        )

    def _draft(
        self,
        sources: Sequence[InputFile],
        sample: Sample,
        added: History,
        old: CorpusFolder | None = None,
    ) -> Draft:
        job = identity.job_identity(added.inputs, added.tokenizer, self._stored)
        job |= {"version of fastbatch": _DRAFT_VERSION, "version of pyarrow": pa.__version__}
        job |= self._functions.attempt
        if not self._running.overwrite and (before := Draft.unfinished_job(self._out)):
            if not old and (doubt := self._functions.doubt(before, self._out, identity.AFRESH)):
                raise ValueError(doubt)
            job = self._functions.as_in(before, job)
        request = sample.request
        return Draft(
            self._out,
            conversion.dtypes(request, self._tokenizer, self._options["eos"]),
            holds={name: kind.stores for name, kind in zip(request.names, request.kinds)},
            job=None if sources[0].in_memory else job,
            base=old.manifest if old else None,
            overwrite=self._running.overwrite,
        )

    def _finish(
        self,
        draft: Draft,
        sources: Sequence[InputFile],
        sample: Sample,
        history: History,
        old: CorpusFolder | None = None,
    ) -> None:
        """Writes the shards that are missing, and publishes them after those of `old`."""
        request = sample.request
        check_same_choice(draft.workspace.scratch, self._options["special_tokens"])
        if request.record_kind:
            request.record_kind.begin(draft.workspace.scratch)
        warn_of_unknown_eos(self._tokenizer, self._options["eos"])
        vocabulary = self._vocabulary(history)  # now, while the tokenizer's engine is loading
        try:
            runner = self._run_tasks(draft, sources, request)
        except WrongIds:
            draft.discard()  # the finished shards may be wrong too: only samples were compared
            raise
        check_all_unchanged(sources)
        options = old.options if old else self._stored
        if version := self._options["transform_version"]:
            options = options | {"transform_version": version}
        if self._skip:
            options = options | {"on_error": "skip"}
        engines = sorted({*history.engines, *runner.engines()})
        draft.publish(
            [task.name for task in runner.tasks],
            options=identity.with_fingerprint(options, history.inputs, history.tokenizer),
            skipped=itertools.chain(old.skipped() if old else (), runner.skipped()),
            left_out=runner.total("left_out") + (old.left_out if old else 0),
            sidecars=_sidecars(history._replace(engines=engines), vocabulary),
        )
        show(runner.notices())
        if skipped := runner.total("skipped"):
            notify(f"skipped {skipped:,} bad record(s); Corpus.skipped lists them")

    def _run_tasks(
        self, draft: Draft, sources: Sequence[InputFile], request: Request
    ) -> TaskRunner:
        workspace, running, tokenizer = draft.workspace, self._running, self._tokenizer
        local, eos = running.executor == "local", self._options["eos"]
        in_bulk = not (request.as_records or isinstance(tokenizer, FunctionTokenizer))
        size = self._options["shard_bytes"] or default_shard_bytes(sources, in_bulk)
        for_workers = request._replace(chunk_bytes=worker_chunk_bytes(request, in_bulk))
        with (
            open_pool(running.executor, running.workers) as pool,
            _progress_bar(sources, running.progress) as bar,
        ):
            if not local:
                tokenizer.share(workspace.scratch)
            flag = new_running_flag(workspace.scratch)
            attempt = Attempt(workspace, flag, for_workers, tokenizer, eos, self._skip, local)
            runner = TaskRunner(attempt, pool, bar)
            runner.run(split_into_tasks(sources, request, size, workspace))
        return runner


def _sidecars(history: History, vocabulary: bytes | None) -> dict[str, bytes]:
    return {"history": encode_history(history)} | ({"vocabulary": vocabulary} if vocabulary else {})


def _progress_bar(sources: Sequence[InputFile], progress: bool | None) -> Any:
    return require("tqdm", "corpus").tqdm(
        total=sum(source.size for source in sources),
        unit="B",
        unit_scale=True,
        smoothing=0,  # shards finish in bursts, so only the mean rate says much
        miniters=1,
        file=sys.stderr,
        disable=None if progress is None else not progress,
    )
