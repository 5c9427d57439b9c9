"""The use cases, the fronts on them, and the client."""
