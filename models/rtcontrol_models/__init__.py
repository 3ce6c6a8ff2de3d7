"""Networks, their training data, the trainer, the exporter and the shipped weights."""
