"""An OpenAI-compatible server on loopback, whose replies a test sets."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import hglib as hg


def build_completion(text, alternatives=None, finish_reason="stop", **fields):
    """With `alternatives`, a map from token to log-probability, `text` is one token."""
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    if alternatives:
        top = [{"token": token, "logprob": value} for token, value in alternatives.items()]
        entry = {"token": text, "logprob": alternatives[text], "top_logprobs": top}
        choice["logprobs"] = {"content": [entry]}
    return {"choices": [choice | fields]}


def get_prompt(body):
    return body["messages"][-1]["content"]


class MockServer(ThreadingHTTPServer):
    """`respond(body)` returns a text, a completion, or a status with a JSON value or bytes."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond = lambda body: "Yes"
        self.bodies, self.headers = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def make_endpoint(self, model="remote", **settings):
        return hg.Endpoint(f"http://127.0.0.1:{self.server_port}/v1", model=model, **settings)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        result = self.server.respond(body)
        result = build_completion(result) if isinstance(result, str) else result
        status, content = result if isinstance(result, tuple) else (200, result)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        with suppress(ConnectionError):  # the client timed out, or was killed
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", self.path)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass
