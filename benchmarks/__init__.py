"""imagebuild against an expert's Dockerfile. docs/benchmarks.md has the method."""
