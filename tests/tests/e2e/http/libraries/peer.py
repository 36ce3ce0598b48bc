"""Libraries that others wrote, as senders and as a server: `peer.py SCENARIO ARGUMENT...`."""

import json
import sys
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from cloudevents.conversion import to_binary, to_structured
from cloudevents.http import CloudEvent, from_http
from flask import Flask, request
from standardwebhooks import Webhook


def post(url: str, headers: Mapping[str, str], body: bytes) -> int:
    try:
        return build_opener(ProxyHandler({})).open(Request(url, body, dict(headers)), timeout=30).status
    except HTTPError as error:
        return error.code


def send_signed(url: str, old: str, new: str, unknown: str) -> None:
    """Prints the status of each attempt."""
    for message_id, secret, age_minutes, tail in [
        ("a", old, 0, ""),
        ("b", new, 0, ""),
        ("b", new, 1, ""),
        ("c", unknown, 0, ""),
        ("d", new, 6, ""),
        ("e", new, 0, " "),
    ]:
        time = datetime.now(timezone.utc) - timedelta(minutes=age_minutes)
        body = json.dumps({"n": message_id})
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(time.timestamp())),
            "webhook-signature": Webhook(secret).sign(message_id, time, body),
        }
        print(post(url, headers, (body + tail).encode()))


def send_events(url: str) -> None:
    for convert in (to_binary, to_structured):
        for kind in ("order.created", "other"):
            attributes = {"type": kind, "source": "/shop", "datacontenttype": "application/json"}
            assert post(url, *convert(CloudEvent(attributes, {"total": 19}))) == 200


def serve(port: str, secret: str) -> None:
    """Prints what Flask's own parser, and the makers' libraries, make of each request."""
    app = Flask(__name__)

    def show(value: object) -> str:
        print(json.dumps(value), flush=True)
        return ""

    @app.put("/signed")
    def signed() -> str:
        Webhook(secret).verify(request.get_data(), dict(request.headers))
        return show(request.json)

    @app.post("/events")
    def events() -> str:
        event = from_http(request.headers, request.get_data())
        return show([event["type"], event.data])

    app.run("127.0.0.1", int(port))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
