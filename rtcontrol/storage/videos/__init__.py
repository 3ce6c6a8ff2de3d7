"""One reader for every kind of video that a lab saves."""
