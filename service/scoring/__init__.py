"""Arrays in, scores out. Nothing here touches a store or a network."""
