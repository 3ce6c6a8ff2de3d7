"""Serve an analyzer's picture from its own thread, so that drawing delays no frame."""

import threading

import cv2
import zmq

from rtcontrol.interfaces.messages import Window
from rtcontrol.interfaces.protocols import Addresses, Picturing
from rtcontrol.transport.codec import encode
from rtcontrol.transport.links import Receiver

_QUALITY = 90


class ImageServer:
    def __init__(self, analyzer: Picturing, addresses: Addresses) -> None:
        self._open = True
        self._thread = threading.Thread(target=self._serve, args=(analyzer, addresses["pictures"]), daemon=True)
        self._thread.start()

    def _serve(self, analyzer: Picturing, address: str) -> None:
        windows = Receiver(Window, zmq.REP, address, bind=True)
        while self._open:
            if windows.socket.poll(100) and (window := windows.receive()):
                options = (
                    cv2.IMWRITE_JPEG_QUALITY,
                    _QUALITY,
                    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
                    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
                )
                windows.socket.send(encode(cv2.imencode(".jpg", analyzer.picture(window), options)[1].tobytes()))
        windows.close()

    def close(self) -> None:
        self._open = False
        self._thread.join()
