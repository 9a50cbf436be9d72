"""Every option, declared once for the library and the command line.

Nothing here imports a numerical library, so `--help` and usage errors answer at once.
"""
