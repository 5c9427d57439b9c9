"""The gRPC and HTTP fronts, and what they share: admission, jobs, metrics and logs."""
