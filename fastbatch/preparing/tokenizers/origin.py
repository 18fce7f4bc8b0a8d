"""Where a Hugging Face tokenizer comes from: a file, a folder, the Hub or the user's own object.

The files beside a tokenizer.json may change its ids, and `AutoTokenizer` applies them. Importing it
takes seconds, so they are read here to tell whether it is needed.
"""

import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.preparing.tokenizers.engines import is_tokenizers_0, read_definition
from fastbatch.system.extras import require
from fastbatch.system.terminal import first_few

_FILE = "tokenizer.json"
_FILE_ALONE = f"for the ids of the {_FILE} alone, pass a loaded tokenizers.Tokenizer"


class Origin(NamedTuple):
    name: str
    file: Path | None = None  # the definition, unless there is a loaded tokenizer
    commit: str | None = None  # if `name` is a model on the Hub
    loaded: Any = None  # the user's object, or that of `load_pretrained`

    @property
    def pretrained(self) -> str | None:
        """What transformers' `from_pretrained` takes for it, with `commit` as the revision."""
        if self.commit or not (self.file or self.loaded is not None):
            return self.name
        return str(self.file.parent) if self.file and self.file.name == _FILE else None

    def read_settings(self, name: str) -> dict[str, Any]:
        """A JSON file beside the definition. It is empty only if it is known not to exist."""
        if self.pretrained is None:
            return {}
        try:
            path = self._fetch(name) if self.commit else Path(self.pretrained, name)
            return {**json.loads(path.read_bytes())} if path and path.exists() else {}
        except Exception as error:  # the Hub's client also raises its HTTP library's own errors
            raise ValueError(
                f"{name} of the tokenizer {self.name!r} could not be read ({first_line(error)}), "
                f"and it may change the ids; try again or mend it, or {_FILE_ALONE}"
            ) from error

    def _fetch(self, name: str) -> Path | None:
        hub = require("huggingface_hub", "corpus")
        errors = require("huggingface_hub.utils", "corpus")
        # The cache also remembers that a commit has no such file, which serves offline.
        if cached := hub.try_to_load_from_cache(self.name, name, revision=self.commit):
            return Path(cached) if isinstance(cached, str) else None
        try:
            return _download(self.name, name, self.commit)
        except errors.LocalEntryNotFoundError as error:
            # A mirror answers with a bare 404, which the client takes for a failure and does not
            # remember. So offline, the older file that most models lack counts as absent too.
            response = getattr(error.__cause__, "response", None)
            is_older_offline = name == SPECIAL_TOKENS and hub.constants.HF_HUB_OFFLINE
            if getattr(response, "status_code", None) == 404 or is_older_offline:
                return None
            raise
        except errors.EntryNotFoundError:
            return None


def find_origin(value: str | os.PathLike[str], revision: str | None) -> Origin:
    """The origin of a path or a model's name. What is on disk wins over a model of that name."""
    name = os.fsdecode(value)
    path = os.path.join(name, _FILE) if os.path.isdir(name) else name
    if os.path.isfile(path):
        return Origin(name, Path(path).absolute())
    if os.path.isdir(name):
        if os.path.isfile(os.path.join(name, CONFIG)) and _has_transformers():
            return load_pretrained(Origin(name))
        raise FileNotFoundError(
            f"the folder {name!r} has no {_FILE}; to use its other files, {advice_to_load(name)}, "
            "and for a model of that name on the Hub, rename the folder"
        )
    if not (isinstance(value, str) and name[:1].isalnum() and not name.endswith(".json")):
        raise FileNotFoundError(f"the tokenizer file {path!r} does not exist")
    require("huggingface_hub", "corpus")
    try:
        file = _download(name, _FILE, revision)
    except Exception as error:  # the Hub's client also raises its HTTP library's own errors
        raise ValueError(_explain(error, name, revision)) from error
    # The Hub's cache keeps each commit's files in a folder of its name.
    return Origin(name, file, file.parent.name)


def with_model_settings(origin: Origin) -> Origin:
    """An origin whose ids are `AutoTokenizer`'s, though it is loaded only where they may differ."""
    if origin.file is None or origin.pretrained is None:
        return origin
    try:
        definition = read_definition(origin.file.read_bytes())
    except Exception:  # the errors of an older msgspec are no ValueError
        return origin  # loading it says what is wrong
    settings = origin.read_settings(CONFIG)
    # On the Hub each file costs a request, and transformers has long written all into the first.
    older = {} if origin.commit else origin.read_settings(SPECIAL_TOKENS)
    added = [] if origin.commit else list(origin.read_settings("added_tokens.json"))
    tokens = [*_listed_tokens(older | settings), *added]
    changes = [*_token_changes(tokens, definition), *_component_changes(settings, definition)]
    if _has_transformers():
        needed = changes or _may_be_rebuilt(origin, settings, definition)
        return load_pretrained(origin) if needed else origin
    if changes:
        raise ValueError(
            f"the tokenizer {origin.name!r} needs transformers, since {CONFIG} or another file "
            f"changes the ids of its {_FILE} ({first_few(changes)}); install "
            f"fastbatch[chat], or {_FILE_ALONE}"
        )
    return origin


def _has_transformers() -> bool:
    """It does not run with tokenizers 1.x."""
    return is_tokenizers_0() and importlib.util.find_spec("transformers") is not None


def load_pretrained(origin: Origin) -> Origin:
    """With the tokenizer that `AutoTokenizer` makes of it, which may differ from the file's."""
    auto = require("transformers", "chat").AutoTokenizer
    try:
        loaded = auto.from_pretrained(
            origin.pretrained, revision=origin.commit, trust_remote_code=False
        )
        if loaded.backend_tokenizer.get_vocab_size(False) <= len(loaded.all_special_tokens):
            raise ValueError("it found no vocabulary")
    except Exception as error:  # transformers passes on the errors of all that it calls
        raise ValueError(
            f"transformers could not load {origin.name!r} as a fast tokenizer "
            f"({first_line(error)}); load it yourself and pass it as tokenizer=, or {_FILE_ALONE}"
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
# These classes build the steps that their usual files have, and the generic ones build none.
_SAME_AS_FILE = {
    ("ByteLevel",): ("GPT2", "Roberta", "Bart"),
    ("BertNormalizer", "BertPreTokenizer"): ("Bert", "DistilBert"),
}
_GENERIC = ("PreTrained", "TokenizersBackend")


def _class_of(settings: dict[str, Any]) -> str:
    return str(settings.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")


def _steps_of(definition: dict[str, Any]) -> list[dict[str, Any]]:
    return components(definition.get("normalizer")) + components(definition.get("pre_tokenizer"))


def _may_be_rebuilt(origin: Origin, settings: dict[str, Any], definition: dict[str, Any]) -> bool:
    """Whether the model's class in transformers may put other steps in place of the file's."""
    named, steps = _class_of(settings), _steps_of(definition)
    usual = _SAME_AS_FILE.get(tuple(str(step.get("type")) for step in steps), ())
    # Where the settings are silent, a class has its own defaults.
    if any(step.get("add_prefix_space") for step in steps) and "add_prefix_space" not in settings:
        usual = ()
    if any(step.get("lowercase") is False for step in steps) and "do_lower_case" not in settings:
        usual = ()
    if named:
        return named not in (*usual, *_GENERIC)
    return not usual and "model_type" in origin.read_settings("config.json")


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
    by_type = {step.get("type"): step for step in _steps_of(definition)}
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
    named = _class_of(settings)
    if named in _SPLIT_AT_WHITESPACE and "WhitespaceSplit" not in by_type:
        yield f"the class {named}Tokenizer, which drops trailing whitespace"
    if named == "GPT2" and by_type.keys() - {"ByteLevel"}:
        yield "the class GPT2Tokenizer, which splits words in its own way"
