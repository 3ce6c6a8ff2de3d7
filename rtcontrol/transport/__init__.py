"""The frame ring and the ZeroMQ links between processes."""
