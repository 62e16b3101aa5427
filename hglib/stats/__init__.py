"""From scores to intervals, criteria and a verdict. It fits nothing."""
