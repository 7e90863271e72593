"""The relay beside the gateway, through which the stages of groups send their frames."""
