"""What the judge and the worker both need: the device, shared buffers, timers."""
