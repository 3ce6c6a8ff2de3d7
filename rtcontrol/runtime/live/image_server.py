"""Serve an analyzer's picture from its own thread, so that drawing delays no frame."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import cv2
import zmq

from rtcontrol.interfaces.messages import Window
from rtcontrol.interfaces.protocols import Picturing
from rtcontrol.transport.codec import encode
from rtcontrol.transport.links import Receiver

_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 90, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


@contextmanager
def image_server(analyzer: Picturing, address: str) -> Iterator[None]:
    def serve() -> None:
        with closing(Receiver(Window, zmq.REP, address, bind=True)) as windows:
            while not done.is_set():
                if windows.socket.poll(100) and (window := windows.receive()):
                    windows.socket.send(encode(cv2.imencode(".jpg", analyzer.picture(window), _OPTIONS)[1].tobytes()))

    done, thread = threading.Event(), threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
