"""The subcommands of ``densedet``.

Each module has a docstring, which is its help, ``add_arguments(parser)`` and ``run(args) -> int``.
It imports torch and detectron2 inside ``run``, so that ``--help`` answers at once.
"""
