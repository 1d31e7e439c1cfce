"""Prints our rate, the peer's and the ratio. Arguments choose the rows whose names hold them."""

import sys

import against_echo
import in_process
import loaders
import over_grpc
import sessions
import structured
import transports
from harness import print_row

print_row("Workload", "Samples/s", "Peer", "Samples/s", "Ratio", "Target")
print_row("---", "--:", "---", "--:", "--:", "---")
for name, run in [
    *in_process.ROWS,
    *structured.ROWS,
    *over_grpc.ROWS,
    *against_echo.ROWS,
    *sessions.ROWS,
    *transports.ROWS,
    *loaders.ROWS,
]:
    if any(word in name for word in sys.argv[1:] or [""]):
        run()
