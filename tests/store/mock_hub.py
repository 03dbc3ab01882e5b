"""A hub with one repository, on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    """Answers as huggingface.co does: small files by a relative redirect, large ones elsewhere."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, code, body=b"", headers=(), send=None):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.close_connection = send is not None
        if self.command == "GET":
            self.wfile.write(body[:send])

    def send_range(self, data, headers=(), send=None, start=None):
        if start is None:
            start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.reply(206 if start else 200, data[start:], dict(headers) | span, send)

    def do_GET(self):
        hub = self.server.hub
        self.server.requests.append((self.command, unquote(self.path), self.headers))
        for part, faults in hub.faults.items():
            if faults and part in f"{self.command} {self.path}":
                return faults.pop(0)(self)
        if self.path.startswith(f"/api/{hub.kind}s/{hub.name}/revision/"):
            commit = hub.refs.get(revision := unquote(self.path.split("/", 6)[6]), revision)
            if commit not in hub.refs.values() or self.path.count("/") > 6:
                return self.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
            siblings = [{"rfilename": name} for name in hub.files]
            return self.reply(200, json.dumps({"sha": commit, "siblings": siblings}).encode())

        path = self.path.removeprefix("/datasets") if hub.kind == "dataset" else self.path
        *_, revision, name = map(unquote, path.split("/", 5))
        if name not in hub.files:
            return self.reply(404, b"Not found")
        data, large = hub.files[name], name.endswith((".safetensors", ".parquet"))
        digest = hashlib.sha256(data) if large else hashlib.sha1(b"blob %d\0" % len(data) + data)
        etag = f'"{digest.hexdigest()}"'
        headers = {"X-Repo-Commit": hub.refs.get(revision, revision)}
        if not self.path.startswith(f"{hub.prefix}/{hub.name}/resolve/"):
            return self.send_range(data, headers | {"ETag": '"of-the-store"' if large else etag})
        place = f"{hub.store_url}/store" if large else "/small"
        headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(data) if large else None}
        location = f"{place}/{hub.name}/{quote(revision, safe='')}/{quote(name)}"
        self.reply(302 if large else 307, b"Moved", headers | {"Location": location})

    do_HEAD = do_GET


class Hub:
    def __init__(self, name, files, kind="model"):
        self.name, self.files, self.kind = name, files, kind
        self.prefix = "/datasets" if kind == "dataset" else ""
        self.refs = {"main": COMMIT}
        self.faults = {}  # a part of "METHOD /path" -> how the next such requests are answered
        self.stopping = threading.Event()
        self.servers = []
        self.front, self.url = self.serve()
        self.store, self.store_url = self.serve()

    def serve(self, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.requests = self, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return server, f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def stop(self):
        self.stopping.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def ranges(self):
        return [headers["Range"] for method, _, headers in self.store.requests if method == "GET"]
