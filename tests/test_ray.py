"""The documented Ray lines, on a real local cluster that stays on loopback."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import psutil
from conftest import ROOT, blocks
from server import Handler
from world import LABELS

START = """
import sys, dspy, ray
ray.init(num_cpus=4, include_dashboard=False, object_store_memory=200_000_000)
lm = dspy.LM("openai/gpt-4o-mini", api_base=sys.argv[1], api_key="k")
"""


class Refuser(Handler):
    """Stands in as the HTTP proxy, so that a request for another host is recorded and goes nowhere."""

    def do_GET(self):
        self.server.seen.append(self.path)
        self.send(b"", 403)

    do_POST = do_CONNECT = do_GET


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(server, serve, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("listings").mkdir()
    for part in range(8):
        numbers = range(300 * part, 300 * part + 300)
        frame = pd.DataFrame({"id": numbers, "text": [f"{LABELS[n % 4]} {n}" for n in numbers]})
        frame.to_parquet(f"listings/{part}.parquet")
    program.save("tours.json")
    once = threading.Lock()

    def script(seen):
        if server.calls > 700 and once.acquire(blocking=False):
            ends = [each for each in psutil.net_connections() if each.raddr and each.raddr.port == server.server_port]
            workers = {each.pid for each in psutil.Process(driver.pid).children(recursive=True)}
            os.kill(next(each.pid for each in ends if each.pid in workers), signal.SIGKILL)
        return seen.row.split()[0]

    server.script, proxy = script, serve(handler=Refuser)
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage statistics off.
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | dict.fromkeys(["http_proxy", "https_proxy"], proxy.url.removesuffix("/v1"))
    environment |= {"no_proxy": "127.0.0.1,localhost", "HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"}
    environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this binds the cluster to loopback
    (documented,) = [block for block in blocks(ROOT / "docs/production.md", "python") if "import ray" in block]
    command = [sys.executable, "-c", START + documented, server.url]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as driver:
        try:
            errors = driver.communicate(timeout=240)[1]
        finally:
            driver.kill()
    assert driver.returncode == 0, errors
    result = pd.read_parquet("labelled").sort_values("id")
    assert once.locked() and server.calls > 2400 and not proxy.seen
    assert list(result.id) == list(range(2400)) and list(result.predicted_label) == LABELS * 600
