"""An HTTP proxy on loopback that notes requests, and lets a check answer them or lose their replies."""

import http.client
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def kind(self) -> str:
        """What a request to an Iceberg REST catalog asks for."""
        route = self.path.split("?")[0].split("/")
        if self.method == "DELETE":
            return "drop"
        if route[-1] in ("config", "register", "tokens"):
            return route[-1]
        if self.method != "POST":
            return "load"
        return {"namespaces": "namespace", "tables": "create"}.get(route[-1], "commit")


@dataclass
class Reply:
    status: int
    body: bytes
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "application/json"),)


def reply(status: int, body: Any) -> Reply:
    return Reply(status, json.dumps(body).encode())


def error(status: int, message: str) -> Reply:
    return reply(status, {"error": {"message": message, "type": "RuntimeException", "code": status}})


Forward = Callable[[Request], Reply]
# It returns None to hang up without a reply.
Rule = Callable[[Request, Forward], Reply | None]


class Proxy:
    def __init__(self, target_port: int, rule: Rule = lambda request, forward: forward(request)) -> None:
        self.target_port, self.rule = target_port, rule
        self.requests: list[Request] = []
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self) -> None:
                request = Request(
                    self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
                )
                proxy.requests.append(request)
                if answer := proxy.rule(request, proxy.forward):
                    self.send_response_only(answer.status)
                    for name, value in answer.headers:
                        self.send_header(name, value)
                    # A client drops the requests that it no longer needs.
                    with suppress(ConnectionError):
                        self.end_headers()
                        self.wfile.write(answer.body)

            do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server.request_queue_size = 128
        self.server.server_bind()
        self.server.server_activate()
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def forward(self, request: Request) -> Reply:
        connection = http.client.HTTPConnection("127.0.0.1", self.target_port)
        headers = dict(request.headers.items())
        if "Content-Length" in request.headers:
            headers = {k: v for k, v in headers.items() if k.lower() != "content-length"} | {
                "Content-Length": str(len(request.body))
            }
        connection.request(request.method, request.path, request.body or None, headers)
        response = connection.getresponse()
        kept = tuple(
            pair for pair in response.getheaders() if pair[0].lower() not in ("transfer-encoding", "connection")
        )
        answer = Reply(response.status, response.read(), kept)
        connection.close()
        return answer

    def take_changes(self) -> list[str]:
        """The kinds of the requests since the last call that could change a table."""
        kinds, self.requests = [request.kind for request in self.requests], []
        return [kind for kind in kinds if kind in ("create", "register", "commit", "drop")]

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.server.server_close()
