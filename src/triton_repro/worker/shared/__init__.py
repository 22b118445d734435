"""What several parts of the worker use. The rest of triton_repro may import these modules too."""
