"""The exception for a user's mistake."""


class UserError(Exception):
    """A mistake in a command, a config or a data set.

    The message says what was found, where, and what to do. The command line prints it without a
    traceback and exits with status 2.
    """
