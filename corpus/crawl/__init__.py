"""From a keyword or a list to stored bags: planning, asking, ingesting and bagging."""
