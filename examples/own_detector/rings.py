"""A detector in ten lines: `rtcontrol demo --model examples/own_detector/rings.py:detect`."""

import cv2
import numpy as np


def detect(frame, level=4.0, min_area=400):
    """Large bright objects, `level` times the noise above the background."""
    smooth = cv2.GaussianBlur(frame.astype(np.float32), (0, 0), 1.5)
    background, noise = np.median(smooth[::8, ::8]), np.median(np.abs(np.diff(frame[::16].astype(float))))
    mask = (smooth > background + level * noise).astype(np.uint8)
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return [cv2.minEnclosingCircle(each)[0] for each in outlines if cv2.contourArea(each) > min_area]
