"""A loopback stand-in for the read side of the Hub, enough for the real `datasets` client."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from zlib import crc32

COMMIT = "1" * 40


@contextmanager
def hub(repository, files):
    """Serves one data set, and gives the value for `HF_ENDPOINT`."""
    entries = [
        {"type": "file", "path": name, "size": len(content), "oid": f"{crc32(content):040x}"}
        for name, content in files.items()
    ]

    def answer(path):
        if re.fullmatch(f"/api/datasets/{repository}(/revision/.*)?", path):
            siblings = [{"rfilename": name} for name in files]
            return json.dumps({"id": repository, "sha": COMMIT, "siblings": siblings}).encode()
        if re.fullmatch(f"/api/datasets/{repository}/tree/[^/]+", path):
            return json.dumps(entries).encode()
        if found := re.fullmatch(f"/datasets/{repository}/resolve/[^/]+/(.*)", path):
            return files.get(found[1])
        return None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            body = answer(path)
            status = 404 if body is None else 200
            body = body or b""
            if status == 200 and (span := re.findall(r"\d+", self.headers.get("Range", ""))):
                status, body = 206, body[int(span[0]) : int(span[1]) + 1]
            self.send_response(status)
            if status == 404:
                missing = "EntryNotFound" if repository in path else "RepoNotFound"
                self.send_header("X-Error-Code", missing)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{crc32(body)}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
