def reference(x):
    return x / (1 + x.abs().amax(1, keepdim=True))


def bytes_moved(x):
    return 2 * x.nbytes
