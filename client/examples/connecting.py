import os
from pathlib import Path

import batchwire as bw


def connect(address: str) -> bw.Client:
    """With TLS and a token, if SECRETS is where the Helm chart's Secret for clients is mounted."""
    if "SECRETS" not in os.environ:
        return bw.Client(address)
    secrets = Path(os.environ["SECRETS"])
    return bw.Client(address, token=secrets / "token", tls=secrets / "ca.crt")
