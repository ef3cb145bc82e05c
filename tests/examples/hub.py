"""A model hub on loopback, which serves the folder `hub` and prints its port.

Each line of `hub/NAME.faults` spoils one request for NAME. Requests are logged in `requests`.
"""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMIT = "c0ffee" * 6 + "c0ff"


def next_fault(name: str) -> str:
    path = Path("hub", name + ".faults")
    if not path.exists():
        return ""
    first, _, rest = path.read_text().partition("\n")
    path.write_text(rest)
    return first


class Hub(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.rpartition("/")[2]
        file, fault = Path("hub", name), next_fault(name)
        with Path("requests").open("a") as log:
            print(self.path, self.headers["Range"], self.headers["Authorization"], file=log)
        if fault.isdigit() or not file.exists():
            self.send_error(int(fault or 404))
            return
        start = 0 if fault == "whole" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        data = file.read_bytes()
        self.send_response(206 if start else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(data) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.end_headers()
        if fault == "stall":
            self.rfile.read()  # until the client hangs up
            return
        if fault == "slow":
            time.sleep(0.3)
        self.wfile.write(data[start : start + 1000] if fault == "cut" else data[start:])


server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
print(server.server_port, flush=True)
server.serve_forever()
