"""The frame ring buffer and the ZeroMQ links between processes."""
