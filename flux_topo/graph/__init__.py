"""Turn node classes into labels on R, and into the JGF graph with its lanes."""
