"""The ring and the codec."""

from contextlib import closing

import msgspec
import numpy as np
import pytest
import zmq
from running_service import until

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.messages import Result, Stamps
from rtcontrol.transport.codec import Decoder, encode
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.ring import Ring, slots_for


@pytest.fixture
def instance():
    made = Instance.create()
    yield made
    made.remove()


def test_a_reader_gets_a_frame_or_knows_that_it_is_gone(instance, sensor):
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


def test_tables_and_images_survive_the_trip():
    table = np.ones(3, particle_table.columns(["ring", "zelle-ä"]))
    table["class"], table["position_um"] = "zelle-ä", [[1, 2], [3, 4], [5, 6]]
    image = np.arange(12, dtype=np.float32).reshape(3, 4).T
    back = Decoder(Result)(encode(Result(Stamps(7, 8), 0.05, {"particles": table}, {"map": image})))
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
