"""Runs moto on the loopback port given, until standard input closes.

moto's queues are not safe between threads: a delete can lose a concurrent send, and a long poll
decides by the FIFO groups that were in flight when it began. So requests take turns here, and a
long poll is a series of short ones, which ends when its client hangs up.
"""

import logging
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.sqs.models import Message, SQSBackend
from werkzeug.serving import make_server

VISIBILITY_CHECK_S = 0.25

turn = threading.Condition()
request = threading.local()
moto = DomainDispatcherApplication(create_backend_app)
short_poll = SQSBackend.receive_message


def long_poll(backend: SQSBackend, queue: str, count: int, wait_s: int, *rest: Any) -> list[Message]:
    end = time.monotonic() + wait_s
    while not (messages := short_poll(backend, queue, count, 0, *rest)) and time.monotonic() < end:
        turn.wait(VISIBILITY_CHECK_S)
        if select.select([request.socket], [], [], 0)[0]:
            break
    return messages


def in_turn(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    request.socket = environ["werkzeug.socket"]
    with turn:
        if not environ.get("HTTP_X_AMZ_TARGET", "").endswith("ReceiveMessage"):
            turn.notify_all()
        return list(moto(environ, start_response))


SQSBackend.receive_message = long_poll
logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
server = make_server("127.0.0.1", int(sys.argv[1]), in_turn, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
os._exit(0)
