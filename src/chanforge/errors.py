"""The one error that a user can mend."""


class InputError(ValueError):
    """A fault in what the user gave. The message names the file, the cause and the way out."""
