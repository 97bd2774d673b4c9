"""Starts samples/service, once it has been built in the current folder, and talks to it."""

import contextlib
import http.client
import json
import re
import signal
import subprocess
from pathlib import Path

from .shell import run_script


class Service:
    def __init__(self, process, log):
        self.process, self.log = process, log
        line = process.stdout.readline()
        self.host, self.port = re.fullmatch(r"listening on (.*):(\d+)\n", line).groups()

    def last_error(self):
        return self.log.read_text().rpartition("error: ")[2]

    def connect(self):
        return contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", int(self.port), timeout=60)
        )

    def post(self, path, body=None):
        """Returns the status, the answer and the model that gave it. It never tries twice."""
        text = body if isinstance(body, str) else json.dumps(body)
        with self.connect() as connection:
            connection.request("POST", path, text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response), response.getheader("Model-Id")

    def run_script(self, script, folder):
        """Runs one of the manual's, which assume the default port."""
        assert "127.0.0.1:8080" in script
        return run_script(script.replace(":8080", f":{self.port}"), folder)


@contextlib.contextmanager
def serving(artifact):
    """On a free port. It must end cleanly on SIGTERM."""
    command, log = ["./serve", artifact, "0"], Path("serve.log")
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            yield Service(process, log)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
