"""Labels from keys, spans and judges; the records that carry them; and their audit."""
