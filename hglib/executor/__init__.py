"""Resumable model passes: manifests, shards, the planner and migrations. It knows no task."""
