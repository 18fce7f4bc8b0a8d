"""Where a Hugging Face tokenizer comes from: a file, a folder, the Hub or the user's own object.

The files beside a tokenizer.json may change its ids. `AutoTokenizer` applies them and we do not, so
they are read here to warn of the difference.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.system.extras import require
from fastbatch.system.terminal import first_few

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
        """A JSON file beside the definition. It is optional, so an unreadable one is empty."""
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


def find_origin(value: str | os.PathLike[str], revision: str | None) -> Origin:
    """The origin of a path or a model's name. A file on disk wins over a model of that name."""
    name = os.fsdecode(value)
    path = os.path.join(name, _FILE) if os.path.isdir(name) else name
    if os.path.isfile(path):
        return Origin(name, Path(path).absolute())
    if not (isinstance(value, str) and name[:1].isalnum() and not name.endswith(".json")):
        message = f"the tokenizer file {path!r} does not exist"
        if os.path.isdir(name):
            message += f"; to use the folder's other files, {advice_to_load(name)}"
        raise FileNotFoundError(message)
    require("huggingface_hub", "corpus")
    try:
        file = _download(name, _FILE, revision)
    except Exception as error:  # the Hub's client also raises its HTTP library's own errors
        folder = f"the folder {name!r} has no {_FILE}, and " if os.path.isdir(name) else ""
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
        raise ValueError(
            f"transformers could not load {origin.name!r} as a fast tokenizer "
            f"({first_line(error)}); load it yourself, and pass it as tokenizer="
        ) from error
    return origin._replace(file=None, loaded=loaded)


def advice_to_load(name: str, revision: str | None = None) -> str:
    arguments = f"{name!r}, revision={revision!r}" if revision else repr(name)
    return f"pass tokenizer=AutoTokenizer.from_pretrained({arguments})"


def first_line(error: Exception) -> str:
    """The gist of another package's error, whose message may run to many lines."""
    return str(error).strip().partition("\n")[0]


def _download(model: str, file: str, revision: str | None) -> Path:
    hub = require("huggingface_hub", "corpus")
    return Path(hub.hf_hub_download(model, file, revision=revision))


def _explain(error: Exception, name: str, revision: str | None) -> str:
    """Why a model's tokenizer.json could not be downloaded, and what to do about it."""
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
            f"{advice_to_load(name, revision)}"
        ),
    }
    for kind, explanation in explanations.items():
        if isinstance(error, kind):
            return explanation
    return (
        f'the tokenizer {name!r} is not "bytes", a file or a model that could be fetched '
        f"({first_line(error)})"
    )


CONFIG, SPECIAL_TOKENS = "tokenizer_config.json", "special_tokens_map.json"
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
# A setting, the component that it overrides, and that component's name for it.
_OVERRIDES = [
    ("add_prefix_space", "ByteLevel", "add_prefix_space"),
    ("add_prefix_space", "Metaspace", "add_prefix_space"),
    ("do_lower_case", "BertNormalizer", "lowercase"),
    ("strip_accents", "BertNormalizer", "strip_accents"),
    ("tokenize_chinese_chars", "BertNormalizer", "handle_chinese_chars"),
]
# transformers 5 gives these classes a pre-tokenizer that drops whitespace, whatever the file has.
_SPLIT_AT_WHITESPACE = ("Albert", "Camembert", "MBart", "RemBert", "T5", "XLMRoberta", "XLNet")


def origin_warnings(origin: Origin, definition: dict[str, Any]) -> Iterator[str]:
    """Why the ids may not be those that the user's model is used with."""
    if origin.commit and os.path.isdir(origin.name):
        yield (
            f"the folder {origin.name!r} has no tokenizer.json, so the Hub's model of that name "
            f"is used; to use the folder, {advice_to_load(origin.name)}"
        )
    if origin.loaded is not None:
        return
    settings = origin.read_settings(CONFIG)
    # On the Hub each file costs a request, and transformers has long written all into the first.
    older = {} if origin.commit else origin.read_settings(SPECIAL_TOKENS)
    added = [] if origin.commit else list(origin.read_settings("added_tokens.json"))
    tokens = [*_listed_tokens(older | settings), *added]
    changes = [*_token_changes(tokens, definition), *_component_changes(settings, definition)]
    if changes and origin.pretrained:
        yield (
            f"the tokenizer {origin.name!r} is read from its tokenizer.json alone, and "
            f"AutoTokenizer gives some texts other ids, because of {CONFIG} or another file "
            f"beside it ({first_few(changes)}); for those ids, "
            f"{advice_to_load(origin.pretrained, origin.commit)}"
        )


def token_text(token: Any) -> str | None:
    """The files give a token as its text, or as a dict that also has its options."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def components(part: Any) -> list[dict[str, Any]]:
    """The steps of a normalizer, pre-tokenizer or post-processor, which may be a sequence."""
    if not isinstance(part, dict):
        return []
    if part.get("type") != "Sequence":
        return [part]
    steps = next((value for value in part.values() if isinstance(value, list)), [])
    return [component for step in steps for component in components(step)]


def _listed_tokens(settings: dict[str, Any]) -> Iterator[Any]:
    yield from (token_text(settings.get(f"{role}_token")) for role in _ROLES)
    for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        listed = settings.get(key)
        if isinstance(listed, (dict, list)):
            yield from listed.values() if isinstance(listed, dict) else listed


def _token_changes(tokens: list[Any], definition: dict[str, Any]) -> list[str]:
    known = {token["content"]: token for token in definition.get("added_tokens", [])}
    changes = []
    for token in tokens:
        text = token_text(token)
        if text and text not in known:
            changes.append(f"the added token {text!r}")
        elif text and isinstance(token, dict):
            for option in ("lstrip", "rstrip", "single_word"):
                if option in token and token[option] != known[text].get(option):
                    changes.append(f"{option} of the token {text!r}")
    return list(dict.fromkeys(changes))


def _component_changes(settings: dict[str, Any], definition: dict[str, Any]) -> Iterator[str]:
    if settings.get("split_special_tokens"):
        yield "split_special_tokens"
    if definition.get("version", "1.0") != "1.0":
        return  # tokenizers 1.x saves other components, in a file that transformers cannot read
    steps = components(definition.get("normalizer")) + components(definition.get("pre_tokenizer"))
    by_type = {step.get("type"): step for step in steps}
    for setting, kind, option in _OVERRIDES:
        if settings.get(setting) is not None and kind in by_type:
            step = by_type[kind]
            saved = step.get(option)
            if saved is None and option == "strip_accents":
                saved = step.get("lowercase")
            if kind == "Metaspace" and "prepend_scheme" in step:
                saved = step["prepend_scheme"] != "never"
            if settings[setting] != saved:
                yield setting
    named = str(settings.get("tokenizer_class")).removesuffix("Fast")
    if named.removesuffix("Tokenizer") in _SPLIT_AT_WHITESPACE and "WhitespaceSplit" not in by_type:
        yield f"the class {named}, which drops trailing whitespace"
