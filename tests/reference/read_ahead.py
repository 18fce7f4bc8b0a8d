"""What reading ahead asks for, byte by byte."""


def pages_of(rows, offsets, item_bytes, header_bytes, page_bytes):
    """The pages of a file of values that hold some byte of those rows."""
    return {
        (header_bytes + byte) // page_bytes
        for row in rows
        for byte in range(offsets[row] * item_bytes, offsets[row + 1] * item_bytes)
    }
