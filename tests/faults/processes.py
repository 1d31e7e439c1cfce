"""The processes of a job."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

# The installed program, unless a run names another build's.
PROGRAM = os.environ.get("TESTED_PROGRAM", Path(sys.executable).with_name("batchwire"))
PATIENCE = 60


def wait_until(condition, describe=lambda: "", pause=0.002):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"it hangs: {describe()}"
        time.sleep(pause)


class Process(subprocess.Popen):
    def __init__(self, *command):
        pipe = subprocess.PIPE
        super().__init__(list(map(str, command)), stdin=pipe, stdout=pipe, text=True)

    def end(self):
        self.kill()
        self.wait()
        self.stdin.close()


class Server(Process):
    def __init__(self, *flags, prefix=()):
        super().__init__(*prefix, PROGRAM, "serve", "--log-level=error", *flags)
        with self.stdout:
            self.address = self.stdout.readline().removeprefix("listening on ").strip()
        assert self.address


class Member(Process):
    """Runs member.py, and gathers what it says."""

    def __init__(self, role, index, address, job, prefix=()):
        program = Path(__file__).with_name("member.py")
        super().__init__(*prefix, sys.executable, program, role, index, address, json.dumps(job))
        self.name = f"{role} {index}"
        self.has_joined = False
        self.steps = []
        # A status's name, and its message.
        self.outcome = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.stdout:
            for line in self.stdout:
                event = json.loads(line) if line.endswith("\n") else {}
                self.has_joined |= "joined" in event
                if "step" in event:
                    self.steps.append(event)
                if "end" in event:
                    self.outcome = event["end"], event.get("message")
        self.outcome = self.outcome or ("KILLED" if self.wait() < 0 else "CRASHED", None)

    def end(self):
        super().end()
        self._reader.join()
