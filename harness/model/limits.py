"""Bounds on what an entry may hand us. All stand well above real use."""

SOURCE_BYTES = 2 << 20
MESSAGE_BYTES = 64 << 20
LOG_BYTES = 64 << 10
TEXT_CHARS = 8000
OUTPUT_DEPTH = 16
OUTPUT_NODES = 4096
PROCESSES = 512
FILE_BYTES = 4 << 30
