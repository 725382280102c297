"""A proxy on loopback that loses requests and answers, as a hall's wireless network does."""

import contextlib
import http.client
import http.server
import threading
from urllib.parse import urlsplit

FAULTS = ("lose the request", "lose the answer", "cut the answer short", "bad gateway")


@contextlib.contextmanager
def serving(handler):
    """The address of a server on loopback."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class QuietHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with contextlib.suppress(ConnectionError):
            self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    do_POST = do_GET

    def send(self, status, body, headers=None, length=None):
        self.send_response(status)
        for name, value in ({"Content-Length": length or len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def flaky_proxy(target, fault_for):
    """`fault_for(method, path)` gives one of FAULTS, or None to pass the request on."""

    class Handler(QuietHandler):
        def answer(self, body):
            if (fault := fault_for(self.command, self.path)) == "lose the request":
                return
            with contextlib.closing(http.client.HTTPConnection(urlsplit(target).netloc)) as upstream:
                headers = {name: value for name, value in self.headers.items() if name != "Accept-Encoding"}
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                whole = response.read()
            if fault == "bad gateway":
                self.send(502, b"<html>Bad Gateway</html>")
            elif fault != "lose the answer":
                self.send(response.status, whole[: len(whole) // 2] if fault else whole, length=len(whole))

    return serving(Handler)
