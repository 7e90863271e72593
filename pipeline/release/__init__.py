"""`tracemill release`: turns runs into a data set, and publishes it."""
