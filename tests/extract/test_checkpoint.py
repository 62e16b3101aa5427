"""Revisions of local models, and a gated model on a mock hub on the loopback interface."""

import json
import os
import subprocess
import sys
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tokenizers
import transformers

import hglib as hg
from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.extract import checkpoint
from tests.extract.helpers import update_json

NAME, TOKEN, COMMIT = "someone/gated", "hf_made_up_for_this_test", "c0ffee00" * 5


@pytest.fixture
def hub(tiny):
    """Yields its URL. It serves one model, and only for the token."""
    files = {path.name: path.read_bytes() for path in Path(tiny()).iterdir()}
    model_info = {"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = self.path.partition("?")[0]
            is_model_info = path.startswith("/api/") and "/tree/" not in path
            body = json.dumps(model_info).encode() if is_model_info else files.get(Path(path).name)
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.send_headers(401, b"", {"X-Error-Code": "GatedRepo"})
            if body is None:
                return self.send_headers(404, b"", {"X-Error-Code": "EntryNotFound"})
            return self.send_headers(200, body, {"ETag": sha256(body).hexdigest()})

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def send_headers(self, status, body, headers):
            self.send_response(status)
            for header in {**headers, "X-Repo-Commit": COMMIT, "Content-Length": len(body)}.items():
                self.send_header(*header)
            self.end_headers()
            return body

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_token_is_used_and_never_written(hub, tmp_path):
    (tmp_path / "questions.csv").write_text("question,answer\nWhy?,a\nHow?,b\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub, "HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path / "home")}
    options = [f"--model={NAME}", "--task=short", "--questions=questions.csv", "--out=out"]
    command = [sys.executable, "-m", "hglib", "extract", *options, "--set=max_new_tokens=4"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert hg.open_run(tmp_path / "out").manifest["model"]["revision"] == COMMIT
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(
        TOKEN.encode() in item for item in (*written, (process.stdout + process.stderr).encode())
    )


def test_a_local_models_weights_are_read_for_their_checksum_once(collect, tiny, monkeypatch):
    read, original = [], store.compute_file_digest
    monkeypatch.setattr(
        store, "compute_file_digest", lambda path: read.append(path.name) or original(path)
    )
    collect(tiny(), p_true=True, batch_size=2)
    assert read.count("model.safetensors") == 1


def test_an_old_mistral_tokenizer_gets_the_corrected_regex(tmp_path):
    vocabulary = {str(token): token for token in range(checkpoint.TEKKEN_VOCAB_SIZE)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(
        [tokenizers.pre_tokenizers.Whitespace()]
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    transformers.MistralConfig(vocab_size=len(vocabulary)).save_pretrained(tmp_path)
    update_json(tmp_path / "config.json", transformers_version="4.50.0")
    opened = checkpoint.open_checkpoint(GenerationConfig(model=str(tmp_path))).tokenizer
    words = opened.backend_tokenizer.pre_tokenizer.pre_tokenize_str("'The")
    assert [word for word, _ in words] == ["'The"]
