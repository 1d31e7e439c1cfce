"""Other products, which have environments and processes of their own.

Each module has a `Client(workload, address)`, whose `batches(setting)` never ends, and most have a
`serve()` that prints the address. drive.py runs them.
"""

import functools
from pathlib import Path

from harness import BUILD, ask, running

# Ray listens on every interface, so it gets a network of its own, and processes that end with it.
ALONE = (
    *["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c"],
    'ip link set lo up && exec "$@"',
    "-",
)


def start(peer, settings, stack, workload, expected):
    """Returns a contender for each setting, once a batch has had the expected checksum."""
    python = BUILD / ("reverb" if peer == "reverb_queue" else "peers") / "bin/python"
    command = [python, Path(__file__).parents[1] / "drive.py", peer]
    if peer == "ray_data":
        command, address = [*ALONE, *command], "127.0.0.1"
    else:
        _, address = stack.enter_context(running(*command))
    driver, received = stack.enter_context(running(*command, workload, address))
    assert int(received) == expected
    return [functools.partial(ask, driver, setting) for setting in settings]
