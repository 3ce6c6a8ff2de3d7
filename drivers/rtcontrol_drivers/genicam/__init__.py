"""GenICam cameras, through a GenTL producer and harvesters."""
