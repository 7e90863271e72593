"""TOPLOC: building a proof from hidden states, and checking one."""
