"""Limits on what an entry may send or use. All are well above what real entries need."""

SOURCE_BYTES = 2 << 20
"""All of an entry's files together."""
ENTRY_FILES = 256
MESSAGE_BYTES = 64 << 20
LOG_BYTES = 64 << 10
TEXT_CHARS = 8000
OUTPUT_DEPTH = 16
OUTPUT_NODES = 4096
LAUNCHES = 1_500_000
"""The most kernels, copies and fills in one trace. This many still fit in MESSAGE_BYTES."""
PROCESSES = 512
FILE_BYTES = 4 << 30
DISK_BYTES = 4 << 30
"""This limit and FILES apply to an entry's folder and its cache together."""
FILES = 200_000
CACHE_BYTES = 20 << 30
"""The caches of all entries together."""
SOURCE_DEPTH = 1000
"""Levels of the syntax tree. Each `elif`, and each `+` of a long sum, is a level."""
SOURCE_NODES = 300_000
FORMATTED_FIELDS = 5000
"""The most replacement fields in one f-string."""
PROFILED_LAUNCHES = 50
"""In one call under Nsight Compute, which replays each many times."""
NCU_REPORT_BYTES = 16 << 20
CONFIGS = 64
"""How many of an autotuner's configs are checked."""
