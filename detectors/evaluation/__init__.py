"""How good a detector is on labelled rows: choosing the rows, the figures, and the HTML report."""
