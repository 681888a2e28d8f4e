"""Limits on input, far above real use. Input past them is refused before it is decoded."""

MAX_PIXELS = 160_000_000  # in one image
MAX_VERTICES = 100_000  # in one polygon
MAX_OUTLINE = 10_000_000  # pixels along one object's polygons
MAX_OBJECTS = 100_000  # in one image
MAX_CLASSES = 100_000
MAX_FILE_BYTES = 4 * 2**30  # of one annotation file
