"""Where a Hugging Face tokenizer comes from: a file, a folder, the Hub or the user's own object."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.system.extras import require

_FILE = "tokenizer.json"


class Origin(NamedTuple):
    name: str
    file: Path | None = None  # the definition, unless there is a loaded tokenizer
    commit: str | None = None  # if `name` is a model on the Hub
    loaded: Any = None  # the user's object, or that of `load_pretrained`

    @property
    def pretrained(self) -> str | None:
        """What transformers' `from_pretrained` takes for it, with `commit` as the revision."""
        if self.commit:
            return self.name
        return str(self.file.parent) if self.file and self.file.name == _FILE else None

    def read_settings(self, name: str) -> dict[str, Any]:
        """A JSON file beside the definition. It is optional, so one that cannot be had is empty."""
        if self.pretrained is None:
            return {}
        try:
            path = Path(self.pretrained, name)
            if self.commit:
                path = _download(self.name, name, self.commit)
            settings = json.loads(path.read_bytes())
        except Exception:  # the Hub's client also raises its HTTP library's own errors
            return {}
        return settings if isinstance(settings, dict) else {}


def find(value: str | os.PathLike[str], revision: str | None) -> Origin:
    """The origin of a path or a model's name. A file on disk wins over a model of that name."""
    name = os.fsdecode(value)
    path = os.path.join(name, _FILE) if os.path.isdir(name) else name
    if os.path.isfile(path):
        return Origin(name, Path(path).absolute())
    if not (isinstance(value, str) and name[:1].isalnum() and not name.endswith(".json")):
        advice = f"; to use the folder's other files, {pass_loaded(name)}" * os.path.isdir(name)
        raise FileNotFoundError(f"the tokenizer file {path!r} does not exist{advice}")
    require("huggingface_hub", "corpus")
    try:
        file = _download(name, _FILE, revision)
    except Exception as error:  # as above
        folder = f"the folder {name!r} has no {_FILE}, and " * os.path.isdir(name)
        raise ValueError(folder + _explain(error, name, revision)) from error
    # The Hub's cache keeps each commit's files in a folder of its name.
    return Origin(name, file, file.parent.name)


def load_pretrained(origin: Origin) -> Origin:
    """With the tokenizer that `AutoTokenizer` makes of it, which may differ from the file's."""
    auto = require("transformers", "chat").AutoTokenizer
    try:
        loaded = auto.from_pretrained(
            origin.pretrained, revision=origin.commit, trust_remote_code=False
        )
        loaded.backend_tokenizer  # noqa: B018
    except Exception as error:  # transformers passes on the errors of all that it calls
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"transformers could not load {origin.name!r} as a fast tokenizer ({reason}); load it "
            "yourself, and pass it as tokenizer="
        ) from error
    return origin._replace(file=None, loaded=loaded)


def pass_loaded(name: str, revision: str | None = None) -> str:
    arguments = repr(name) + f", revision={revision!r}" * bool(revision)
    return f"pass tokenizer=AutoTokenizer.from_pretrained({arguments})"


def _download(model: str, file: str, revision: str | None) -> Path:
    hub = require("huggingface_hub", "corpus")
    return Path(hub.hf_hub_download(model, file, revision=revision))


def _explain(error: Exception, name: str, revision: str | None) -> str:
    """Why a model's tokenizer.json did not come, and the way out."""
    errors = require("huggingface_hub.utils", "corpus")
    log_in = "run `hf auth login` or set HF_TOKEN"
    # An error comes before the one that it is a subclass of.
    explanations = {
        errors.GatedRepoError: (
            f"the model {name!r} is gated: ask for access on its page on the Hub, then {log_in}"
        ),
        errors.RepositoryNotFoundError: (
            f'the tokenizer {name!r} is not "bytes", a file or a model on the Hub; '
            f"check its spelling, and for a private model {log_in}"
        ),
        errors.RevisionNotFoundError: (
            f"the model {name!r} has no revision {revision!r}; give a branch, a tag or a commit"
        ),
        errors.LocalEntryNotFoundError: (
            f"the model {name!r} is not in the cache, and the Hub is out of reach or refused the "
            f"request; check the connection and HF_HUB_OFFLINE, {log_in}, or pass a {_FILE}"
        ),
        errors.EntryNotFoundError: (
            f"the model {name!r} has no {_FILE}; to use its other files, "
            f"{pass_loaded(name, revision)}"
        ),
    }
    for kind, explanation in explanations.items():
        if isinstance(error, kind):
            return explanation
    reason = str(error).strip().partition("\n")[0]
    return (
        f'the tokenizer {name!r} is not "bytes", a file or a model that could be fetched ({reason})'
    )
