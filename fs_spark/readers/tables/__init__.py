"""Lake tables, and inputs that only Spark can open."""
