"""Forward models, shared by simulators, training and fits."""
