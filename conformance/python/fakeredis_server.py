"""For the benchmarks: serves fakeredis on a free loopback port, until standard input ends."""

import os
import sys
import threading

from fakeredis import TcpFakeServer


def main() -> None:
    server = TcpFakeServer(("127.0.0.1", 0))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"redis://127.0.0.1:{server.server_address[1]}", flush=True)
    sys.stdin.read()
    # Its connection threads would hold up an ordinary exit.
    os._exit(0)


if __name__ == "__main__":
    main()
