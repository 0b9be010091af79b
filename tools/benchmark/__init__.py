"""What tools/bench runs. docs/performance.md gives the method."""
