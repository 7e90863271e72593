"""The processes of a sandbox: a supervisor, and a fork server that it watches.

They run on a bare interpreter, so this package imports only itself and the standard library.
"""
