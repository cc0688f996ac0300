"""The graphs suite, and the builder of graphs that it shares with the fuzzer."""
