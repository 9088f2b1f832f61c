"""A plain AMQP 1.0 client against a running broker; proton.test.js starts both."""

import os
import unittest
import uuid
from typing import Any

import proton as p
from proton.handlers import TransactionHandler
from proton.reactor import AtMostOnce
from proton.utils import BlockingConnection, ConnectionClosed, LinkDetached, SendException

SCALARS: dict[str, Any] = {
    "null": None, "true": True, "false": False,
    "ubyte": p.ubyte(255), "ushort": p.ushort(65535), "uint": p.uint(2**32 - 1), "ulong": p.ulong(2**64 - 1),
    "uint0": p.uint(0), "ulong0": p.ulong(0), "smalluint": p.uint(7), "smallulong": p.ulong(7),
    "byte": p.byte(-128), "short": p.short(-32768), "int": p.int32(-2**31), "long": -2**63,
    "smallint": p.int32(-1), "smalllong": -1, "float": p.float32(1.5), "double": 0.1, "infinity": float("inf"),
    "decimal32": p.decimal32(0x32800001), "decimal64": p.decimal64(0x31C0000000000001),
    "decimal128": p.decimal128(b"0123456789abcdef"),
    "char": p.char("\U0001F600"), "timestamp": p.timestamp(-1), "uuid": uuid.UUID(int=2**127 + 1),
    "binary": b"\x00\xff", "binary32": bytes(range(256)) * 2, "string": "café", "string32": "é" * 300, "empty": "",
    "symbol": p.symbol("a:b"), "symbol32": p.symbol("s" * 300),
}
COMPOUNDS: dict[str, Any] = {
    "list0": [], "list": [1, "a", [None]], "list32": list(SCALARS.values()),
    "map": {p.ulong(1): "a", p.symbol("b"): {"c": 1}}, "map32": SCALARS,
    "array": p.Array(p.UNDESCRIBED, p.Data.INT, p.int32(1), p.int32(-2)),
    "array32": p.Array(p.UNDESCRIBED, p.Data.STRING, *["text"] * 300),
    "described array": p.Array(p.symbol("example:id"), p.Data.LONG, 1, 2),
    "described": p.Described(p.ulong(0x1234), ["a", p.Described(p.symbol("example:inner"), 1)]),
}


def encoded(value: Any) -> bytes:
    """Tells apart what == does not, such as an int and a long."""
    data = p.Data()
    data.put_object(value)
    return bytes(data.encode())


def connect(scheme: str = "amqp", **changes: Any) -> Any:
    options = dict(user=os.environ["KEY_NAME"], password=os.environ["KEY"], allowed_mechs="PLAIN", allow_insecure_mechs=True)
    return BlockingConnection(f"{scheme}://{os.environ['TWINBUS_ADDRESS']}", timeout=20, reconnect=False, **options | changes)


class Connected(unittest.TestCase):
    def setUp(self) -> None:
        self.connection = connect()
        self.addCleanup(self.connection.close)

    def drain(self, address: str) -> list[Any]:
        """Takes all that a queue has ready, and returns the bodies."""
        receiver = self.connection.create_receiver(address, name=str(uuid.uuid4()), credit=0, options=AtMostOnce())
        receiver.link.drain(100)
        self.connection.wait(lambda: not receiver.link.draining() and not receiver.link.queued)
        bodies = [message.body for message, _ in receiver.fetcher.incoming]
        receiver.close()
        return bodies


class Types(Connected):
    def setUp(self) -> None:
        super().setUp()
        self.sender = self.connection.create_sender("types")
        self.receiver = self.connection.create_receiver("types", options=AtMostOnce())

    def round_trip(self, **fields: Any) -> Any:
        self.sender.send(p.Message(**fields))
        return self.receiver.receive()

    def test_every_type_in_every_place(self) -> None:
        for name, value in {**SCALARS, **COMPOUNDS}.items():
            with self.subTest(name):
                got = self.round_trip(body=value, properties={"value": value}, annotations={p.symbol("x-value"): value})
                for place in (got.body, got.properties["value"], got.annotations["x-value"]):
                    self.assertEqual(encoded(place), encoded(value))

    def test_data_and_sequence_bodies(self) -> None:
        for body in (os.urandom(200_000), [1, "a"]):
            got = self.round_trip(body=body, inferred=True)
            self.assertEqual((got.body, got.inferred), (body, True))

    def test_every_type_of_id(self) -> None:
        for value in ("text", p.ulong(2**64 - 1), uuid.uuid4(), b"\x00\xff"):
            got = self.round_trip(id=value, correlation_id=value)
            self.assertEqual((got.id, got.correlation_id), (value, value))

    def test_fields(self) -> None:
        fields = dict(
            durable=True, priority=7, ttl=600.0, user_id=b"me", address="to", subject="paid", reply_to="back", content_type="a/b",
            content_encoding="gzip", creation_time=1e9, group_id="g", group_sequence=3, reply_to_group_id="h")
        got = self.round_trip(**fields)
        self.assertEqual({name: getattr(got, name) for name in fields}, fields)


class Links(Connected):
    def test_outcomes(self) -> None:
        sender = self.connection.create_sender("outcomes")
        receiver = self.connection.create_receiver("outcomes", credit=0)
        for body in ("good", "bad"):
            sender.send(p.Message(body=body))
        seen = []
        for outcome in (p.Delivery.RELEASED, p.Delivery.MODIFIED, p.Delivery.ACCEPTED, p.Delivery.REJECTED):
            message = receiver.receive()
            seen.append((message.body, message.delivery_count))
            receiver.settle(outcome)
            self.connection.create_sender("outcomes", name=str(outcome)).send(p.Message(body="behind"))  # commits after it
        self.assertEqual(seen, [("good", 0), ("good", 0), ("good", 1), ("bad", 0)])
        self.assertEqual(self.drain("outcomes/$DeadLetterQueue"), ["bad"])

    def test_tls(self) -> None:
        trust = p.SSLDomain(p.SSLDomain.MODE_CLIENT)
        trust.set_trusted_ca_db(os.environ["TWINBUS_CA"])
        trust.set_peer_authentication(p.SSLDomain.VERIFY_PEER_NAME)
        secure = connect("amqps", ssl_domain=trust, virtual_host="localhost", allow_insecure_mechs=False)
        self.addCleanup(secure.close)
        secure.create_sender("secrets").send(p.Message(body="private"))
        self.assertEqual(self.drain("secrets"), ["private"])

    def test_refusals(self) -> None:
        with self.assertRaisesRegex((p.ConnectionException, ConnectionClosed), "unauthorized"):
            connect(password="wrong")
        with self.assertRaisesRegex(LinkDetached, "amqp:not-found"):
            self.connection.create_sender("missing")
        with self.assertRaises((SendException, LinkDetached)):
            self.connection.create_sender("outcomes").send(p.Message(body=bytes(300_000)))


class Progress(TransactionHandler):
    """Remembers the last thing that became of a transaction."""

    state = ""

    def on_transaction_declared(self, event: Any) -> None:
        self.state = "declared"

    def on_transaction_committed(self, event: Any) -> None:
        self.state = "committed"

    def on_transaction_aborted(self, event: Any) -> None:
        self.state = "aborted"

    def on_transaction_commit_failed(self, event: Any) -> None:
        self.state = "failed"


class Transactions(Connected):
    def forward(self, *replies: Any) -> Any:
        """Begins a transaction that accepts a new message from inbox, and sends replies to outbox."""
        self.connection.create_sender("inbox").send(p.Message(body="order"))
        receiver = self.connection.create_receiver("inbox", credit=0)
        receiver.receive()
        self.progress = Progress()
        transaction = self.connection.container.declare_transaction(self.connection.conn, self.progress)
        self.connection.wait(lambda: self.progress.state)
        self.order = receiver.fetcher.unsettled.popleft()
        transaction.accept(self.order)
        sender = self.connection.create_sender("outbox")
        sends = [transaction.send(sender.link, p.Message(body=reply)) for reply in replies]
        self.connection.wait(lambda: all(send.remote_state for send in sends))
        self.assertEqual(self.drain("outbox"), [])
        self.links = (receiver, sender)
        return transaction

    def expect(self, state: str, inbox: list[str], outbox: list[str]) -> None:
        self.connection.wait(lambda: self.progress.state != "declared")
        self.assertEqual((self.progress.state, self.drain("inbox"), self.drain("outbox")), (state, inbox, outbox))

    def test_commit(self) -> None:
        self.forward("invoice", "receipt").commit()
        self.expect("committed", inbox=[], outbox=["invoice", "receipt"])

    def test_rollback(self) -> None:
        self.forward("invoice", "receipt").abort()
        self.expect("aborted", inbox=["order"], outbox=[])

    def test_a_refused_send_fails_the_commit(self) -> None:
        self.forward(*["one too many"] * 101).commit()
        self.expect("failed", inbox=["order"], outbox=[])


if __name__ == "__main__":
    unittest.main()
