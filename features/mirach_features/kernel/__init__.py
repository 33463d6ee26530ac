"""The compiled code that runs a plan. Arrays in, arrays out."""
