def reference(a, b):
    return a @ b


def bytes_moved(a, b):
    return 3 * a.nbytes


def flops(a, b):
    return 2 * len(a) ** 3
