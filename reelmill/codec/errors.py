"""The codec's one error."""


class CodecError(ValueError):
    """A value cannot be encoded, or bytes are cut, oversize or inconsistent."""
