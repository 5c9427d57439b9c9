"""The errors that users can act on. Every front reports them as a message, never as a traceback."""


class BagrankError(Exception):
    """A failure whose message names the cause and the remedy."""


class InvalidInputError(BagrankError, ValueError):
    """The request, file or setting is wrong, and repeating it will not help."""


class NotFoundError(BagrankError, LookupError):
    """The keyword, model, detector or image that was named does not exist."""
