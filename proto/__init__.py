"""The gRPC contract and its generated stubs. `python -m bagrank.proto.generate` remakes them."""

MAX_MESSAGE_BYTES = 64 * 2**20
"""What the server and the client receive in one message: room for the largest image."""
