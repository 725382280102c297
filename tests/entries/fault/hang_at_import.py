"""Blocks while being imported; gives up by itself after 55 s."""

import os
import time

time.sleep(55)
os._exit(3)


def custom_kernel(data):
    return data[0]
