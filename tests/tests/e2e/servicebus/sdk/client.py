"""Microsoft's Service Bus SDK against the scripted server: `client.py SCENARIO CONNECTION_STRING`.

Each scenario asserts what the SDK sees. The test that runs it asserts what the server saw.
"""

import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from azure.servicebus import (
    NEXT_AVAILABLE_SESSION,
    ServiceBusClient,
    ServiceBusMessage,
    ServiceBusReceivedMessage,
    ServiceBusReceiver,
    exceptions,
)

LARGE = bytes(range(256)) * 800


@contextmanager
def raises(kind: type[Exception], text: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def send(client: ServiceBusClient, queue: str, message: ServiceBusMessage) -> None:
    with client.get_queue_sender(queue) as sender:
        sender.send_messages(message)


def receive(receiver: ServiceBusReceiver) -> ServiceBusReceivedMessage:
    (message,) = receiver.receive_messages(max_wait_time=30)
    return message


def round_trip(client: ServiceBusClient) -> None:
    headers = {"qty": 5, "rush": True, "trace": uuid.UUID(int=7)}
    ttl = timedelta(minutes=5)
    first = ServiceBusMessage("hello", application_properties=headers, subject="s", session_id="g", time_to_live=ttl)
    send(client, "orders", first)
    send(client, "orders", ServiceBusMessage(LARGE))
    with client.get_queue_receiver("orders") as receiver:
        assert [each.sequence_number for each in receiver.peek_messages(10)] == [1, 2]
        message = receive(receiver)
        assert (str(message), message.subject, message.session_id, message.time_to_live) == ("hello", "s", "g", ttl)
        assert message.application_properties == {name.encode(): value for name, value in headers.items()}
        locked_until = message.locked_until_utc
        time.sleep(0.01)  # The lock's end is in milliseconds.
        assert receiver.renew_message_lock(message) > locked_until
        receiver.complete_message(message)

        message = receive(receiver)
        assert (b"".join(message.body), message.delivery_count) == (LARGE, 0)
        receiver.abandon_message(message)
        message = receive(receiver)
        assert message.delivery_count == 1
        receiver.dead_letter_message(message)


def topic(client: ServiceBusClient) -> None:
    with client.get_topic_sender("events") as sender:
        short_lived = ServiceBusMessage("a", time_to_live=timedelta(milliseconds=1))
        sender.send_messages([short_lived, ServiceBusMessage("b")])
    with client.get_subscription_receiver("events", "audit") as receiver:
        message = receive(receiver)
        assert str(message) == "b"
        receiver.complete_message(message)


def lost_lock(client: ServiceBusClient) -> None:
    with client.get_queue_receiver("orders") as receiver:
        first = receive(receiver)
        second = receive(receiver)
        assert (second.sequence_number, second.delivery_count) == (first.sequence_number, 1)
        with raises(exceptions.MessageLockLostError):
            # The public method would see for itself that the lock has ended.
            receiver._renew_locks(first.lock_token)


def sessions(client: ServiceBusClient) -> None:
    for session_id in "aba":
        send(client, "orders", ServiceBusMessage(session_id, session_id=session_id))
    with client.get_queue_receiver("orders", session_id="a") as named:
        with client.get_queue_receiver("orders", session_id=NEXT_AVAILABLE_SESSION) as free:
            assert free.session.session_id == "b"
            free.complete_message(receive(free))
        with raises(exceptions.SessionCannotBeLockedError):
            client.get_queue_receiver("orders", session_id="a").__enter__()
        assert named.session.renew_lock().timestamp() > time.time()
        for sequence_number in (1, 3):
            message = receive(named)
            assert message.sequence_number == sequence_number
            named.complete_message(message)


def refusals(client: ServiceBusClient) -> None:
    with raises(exceptions.ServiceBusServerBusyError):
        send(client, "small", ServiceBusMessage("throttled"))
    with raises(exceptions.MessageSizeExceededError):
        send(client, "small", ServiceBusMessage(bytes(2000)))
    with raises(exceptions.MessagingEntityNotFoundError):
        send(client, "absent", ServiceBusMessage("lost"))
    with raises(exceptions.ServiceBusError, "SessionId"):
        send(client, "sessions", ServiceBusMessage("no session"))


def unauthenticated(client: ServiceBusClient) -> None:
    with raises(exceptions.ServiceBusAuthenticationError):
        send(client, "orders", ServiceBusMessage("refused"))


def unauthorized(client: ServiceBusClient) -> None:
    with raises(exceptions.ServiceBusAuthorizationError):
        send(client, "orders", ServiceBusMessage("refused"))


def detached(client: ServiceBusClient) -> None:
    """Holds a link until its standard input closes."""
    with client.get_queue_sender("orders") as sender:
        sender.send_messages(ServiceBusMessage("before"))
        sys.stdin.read()
        with raises(exceptions.ServiceBusError):
            sender.send_messages(ServiceBusMessage("after"))


if __name__ == "__main__":
    scenario, connection_string = sys.argv[1:]
    with ServiceBusClient.from_connection_string(connection_string, retry_total=0) as bus:
        globals()[scenario](bus)
