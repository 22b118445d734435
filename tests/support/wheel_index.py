"""An index of tiny wheels of `triton`, on this machine."""

import contextlib
import functools
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def write_wheel(folder, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"triton-{version}.dist-info"
    with zipfile.ZipFile(folder / f"triton-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: triton\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


class Index:
    def __init__(self, folder):
        self.folder = folder
        self.url = None
        self.requests = []

    def add(self, version, files):
        write_wheel(self.folder / "triton", version, files)


@contextlib.contextmanager
def serve_index(folder):
    """Yield an Index that answers on 127.0.0.1 until the block is left."""
    index = Index(folder)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            index.requests.append(self.path)

        def log_message(self, *_):
            pass

    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        index.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield index
        finally:
            server.shutdown()
