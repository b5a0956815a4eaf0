"""What the gateway costs beside a bare pipe and other gateways. `python -m benchmarks.proxy --help`; Linux only."""
