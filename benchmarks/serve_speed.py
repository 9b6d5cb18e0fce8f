"""`shapeline serve` beside a plain FastAPI route: `python -m benchmarks.serve_speed MODEL CSV [SECONDS]`.

The plain route calls `model.predict`, as a `def` and as an `async def`, and the better of the two counts. wrk sends
one-row requests over loopback, from the CSV's first rows, at one connection and then at 32. The servers take turns,
and share the machine with wrk. Latencies are medians.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .tables import read_csv

ROWS = 200
PATH = "/v1/models/model:predict"
PLAIN_SERVER = """
import sys
import fastapi, uvicorn
from shapeline.components import load_model

app, model = fastapi.FastAPI(), load_model(sys.argv[1])

@app.post("/v1/models/model:predict")
{kind} predict(body: dict):
    return {{"predictions": model.predict(body["instances"]).to_dict("records")}}

uvicorn.run(app, port=int(sys.argv[2]), access_log=False)
"""
WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("[%d, %f, %f]", failed, summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3))
end
"""


@contextmanager
def running(*arguments: str) -> Iterator[int]:
    """Start a server with a free port as its last argument, and give the port once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *arguments, str(port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"A server did not start:\n{log.read()[-3000:]}")
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wrk(port: int, connections: int, seconds: int, scratch: Path) -> tuple[float, float]:
    """Give the requests a second, and the median latency in milliseconds."""
    options = ["--threads=1", f"--connections={connections}", f"--duration={seconds}s", "--timeout=60s"]
    command = ["wrk", *options, "--script=post.lua", f"http://127.0.0.1:{port}{PATH}", "--", "bodies.jsonl"]
    printed = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=True).stdout
    failed, rate, milliseconds = json.loads(printed.splitlines()[-1])
    if failed:
        raise SystemExit(f"{failed:,} requests failed:\n{printed}")
    return rate, milliseconds


def measure(arguments: list[str], seconds: int, scratch: Path) -> dict[str, float]:
    with running(*arguments) as port:
        wrk(port, 1, 2, scratch)
        _, milliseconds = wrk(port, 1, seconds, scratch)
        rate, _ = wrk(port, 32, seconds, scratch)
    return {"requests_per_second_at_32": round(rate), "milliseconds_at_1": round(milliseconds, 2)}


def main(model: str, csv: str, seconds: str = "10") -> None:
    rows = json.loads(read_csv(Path(csv)).head(ROWS).to_json(orient="records"))
    servers = {
        "shapeline": ["-m", "shapeline.pipelines", "serve", model, "--name=model", "--port"],
        "plain": ["-c", PLAIN_SERVER.format(kind="def"), model],
        "plain_async": ["-c", PLAIN_SERVER.format(kind="async def"), model],
    }
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "post.lua").write_text(WRK_SCRIPT)
        (scratch / "bodies.jsonl").write_text("".join(json.dumps({"instances": [row]}) + "\n" for row in rows))
        figures: dict[str, Any] = {name: measure(each, int(seconds), scratch) for name, each in servers.items()}
    ours, *peers = figures.values()
    best_rate = max(peer["requests_per_second_at_32"] for peer in peers)
    best_latency = min(peer["milliseconds_at_1"] for peer in peers)
    figures["rate_ratio"] = round(ours["requests_per_second_at_32"] / best_rate, 1)
    figures["added_milliseconds"] = round(ours["milliseconds_at_1"] - best_latency, 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
