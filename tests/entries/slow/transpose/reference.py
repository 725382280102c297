def reference(x):
    return x.T.contiguous()


def bytes_moved(x):
    return 2 * x.nbytes
