"""The command line. Each command imports what it needs only when it is called."""
