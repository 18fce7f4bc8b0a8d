import hashlib
import http.server
import json
import threading

import pytest

import fastbatch as fb
from tests.preparing.tokenizers.families import FAMILIES

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
# The model org/tiny, by commit.
FILES = {
    COMMITS["main"]: {
        "tokenizer.json": FAMILIES["GPT-2"],
        "tokenizer_config.json": {"eos_token": "</s>"},
    },
    COMMITS["v1"]: {
        "tokenizer.json": FAMILIES["Llama 3"],
        "tokenizer_config.json": {"eos_token": "<s>"},
    },
}


@pytest.fixture
def rows_of(tmp_path):
    """The rows that `prepare` makes of one record for each text, which is in every field."""

    def prepare(*texts, field=("text",), **options):
        lines = [json.dumps(dict.fromkeys(field, text)) + "\n" for text in texts]
        (tmp_path / "a.jsonl").write_text("".join(lines))
        options |= {"field": field, "overwrite": True}
        corpus = fb.prepare(tmp_path / "a.jsonl", tmp_path / "out", **options)
        return corpus.columns[field[-1]].tolist()

    return prepare


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = COMMITS.get(revision, revision)
        if model == "org/gated":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if model == "org/closed":
            return self.answer(403, {})
        if model == "org/flaky" and name != "tokenizer.json":
            return self.answer(403, {})
        if model == "org/mirrored" and name != "tokenizer.json":
            return self.answer(404, {})
        if model not in ("org/tiny", "org/slow", "org/flaky", "org/mirrored"):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if commit not in FILES:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if model == "org/slow" or name not in FILES[commit]:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        body = json.dumps(FILES[commit][name]).encode()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        return self.answer(200, headers, body)

    do_GET = do_HEAD

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the Hub's own client at a server on this machine, with an empty cache and no token."""
    from huggingface_hub import constants, file_download, hf_hub_url

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
            monkeypatch.setattr(file_download, name, value, raising=False)  # 0.x keeps copies
        # If a release of the client ignored these, the made-up names would reach the real Hub.
        assert hf_hub_url("org/tiny", "tokenizer.json").startswith(endpoint)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield
        server.shutdown()
