"""The ring, the codec, the links and the instances."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest
import zmq
from running_service import until
from zmq.utils import z85

from rtcontrol import InputError
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.messages import Result, Stamps
from rtcontrol.transport import links
from rtcontrol.transport.codec import decoder, encode
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender, ask
from rtcontrol.transport.ring import Ring, slots_for


@pytest.fixture
def instance():
    made = Instance.create()
    yield made
    made.remove()


@pytest.fixture
def tcp(monkeypatch):
    """The address of a link as Windows has them."""
    monkeypatch.setenv("RTCONTROL_TRANSPORT", "tcp")
    made = Instance.create()
    yield made.addresses["results"]
    made.remove()


def test_a_reader_gets_a_frame_or_detects_that_it_was_overwritten(instance, sensor):
    with (
        closing(Ring(instance.ring_name, sensor, 4, create=True)) as writer,
        closing(Ring(instance.ring_name, sensor, 4)) as reader,
    ):
        assert (reader.newest, reader.read(0)) == (-1, None)
        for frame in range(6):
            writer.write(frame, np.full((512, 512), frame, np.uint16))
        assert [reader.read(frame) is None for frame in range(7)] == [True, True, False, False, False, False, True]
        assert (reader.read(5) == 5).all()
        assert reader.newest == 5


def test_the_ring_holds_a_second_within_its_byte_limit(sensor):
    assert slots_for(msgspec.structs.replace(sensor, fps=300)) == 300
    assert slots_for(msgspec.structs.replace(sensor, width_px=2048, height_px=2048)) <= 64


def test_tables_and_images_survive_encoding_and_decoding():
    table = np.ones(3, particle_table.columns(["ring", "zelle-ä"]))
    table["class"], table["position_um"] = "zelle-ä", [[1, 2], [3, 4], [5, 6]]
    image = np.arange(12, dtype=np.float32).reshape(3, 4).T
    back = decoder(Result)(encode(Result(Stamps(7, 8), 0.05, {"particles": table}, {"map": image})))
    assert back.stamps == Stamps(7, 8)
    assert (back.tables["particles"] == table).all()
    assert (back.images["map"] == image).all()


def test_a_newest_only_reader_never_sees_a_backlog(instance):
    address = instance.addresses["frames"]
    with (
        closing(Sender(zmq.XPUB, address, bind=True)) as sender,
        closing(Receiver(int, zmq.SUB, address, newest=True)) as reader,
    ):
        assert sender.socket.poll(5000)
        for number in range(500):
            sender.send(number)
        seen = []
        until(lambda: seen.append(reader.receive()) or seen[-1] == 499)
        assert len(seen) < 50


def test_requests_over_tcp_share_a_connection_until_one_times_out(tcp):
    address = tcp
    with closing(Receiver(int, zmq.REP, address, bind=True)) as handler, ThreadPoolExecutor(1) as pool:

        def answer():
            handler.socket.send(encode(-until(handler.receive)))

        def exchange(number):
            answering = pool.submit(answer)
            assert ask(address, number, int, 10) == -number
            answering.result()
            [kept] = links._idle[address]
            return kept

        first = exchange(1)
        assert exchange(2) is first
        with pytest.raises(TimeoutError):
            ask(address, 3, int, 0.2)
        assert first.closed
        answer()  # too late, and not to be taken for the next one's
        exchange(4)
        links._idle.pop(address)[0].close()


def test_an_http_request_to_a_tcp_link_is_not_taken_for_a_message(tcp):
    with closing(Receiver(int, zmq.PULL, tcp, bind=True)) as reader:
        with socket.create_connection(("127.0.0.1", urlsplit(tcp).port)) as stray:
            stray.sendall(b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" + b"body" * 500)
            assert not reader.socket.poll(200)
        with closing(Sender(zmq.PUSH, tcp)) as sender:
            sender.send(7)
            assert until(reader.receive) == 7


@pytest.mark.parametrize("knows", ["nothing", "another key", "the public key"])
@pytest.mark.parametrize("binds", [False, True], ids=["connects", "has taken the port"])
def test_a_tcp_link_takes_no_message_from_a_peer_without_the_instances_key(tcp, knows, binds):
    """A port is free to be taken while its stage is being started again."""
    endpoint, _, key = tcp.partition("#")
    with closing(Receiver(int, zmq.PULL, tcp, bind=not binds)) as reader:
        with zmq.Context() as context, context.socket(zmq.PUSH) as stranger:
            stranger.linger, (public, secret) = 0, zmq.curve_keypair()
            named = zmq.curve_public(z85.encode(bytes.fromhex(key))) if knows == "the public key" else public
            if knows != "nothing" and binds:
                stranger.curve_secretkey, stranger.curve_publickey, stranger.curve_server = secret, named, True
            elif knows != "nothing":
                stranger.curve_secretkey, stranger.curve_publickey, stranger.curve_serverkey = secret, public, named
            (stranger.bind if binds else stranger.connect)(endpoint)
            for _ in range(15):
                with suppress(zmq.Again):
                    stranger.send(encode(13), zmq.NOBLOCK)
                assert not reader.socket.poll(20)
        if not binds:  # the link goes on working
            with closing(Sender(zmq.PUSH, tcp)) as sender:
                sender.send(7)
                assert until(reader.receive) == 7


def test_a_tcp_link_without_a_key_and_an_unknown_transport_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="has no key"):
        Sender(zmq.PUB, "tcp://127.0.0.1:*", bind=True)
    monkeypatch.setenv("RTCONTROL_TRANSPORT", "udp")
    with pytest.raises(InputError, match="may be ipc or tcp"):
        Instance.create()


def test_on_windows_every_link_has_the_key(monkeypatch):
    monkeypatch.setattr("rtcontrol.transport.instance.sys", SimpleNamespace(platform="win32"))
    made = Instance.create()
    made.remove()
    assert {(each.scheme, len(each.fragment)) for each in map(urlsplit, made.addresses.values())} == {("tcp", 64)}


def test_on_windows_a_younger_process_with_its_id_does_not_keep_an_instance_alive(instance, monkeypatch):
    monkeypatch.setattr("rtcontrol.transport.instance.sys", SimpleNamespace(platform="win32"))
    assert instance.folder in [each.folder for each in Instance.running()]
    os.utime(instance.folder, (1e9, 1e9))
    assert instance.folder not in [each.folder for each in Instance.running()]
