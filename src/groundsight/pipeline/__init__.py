"""The stage graph, its runner, and the commands that run on a workspace."""
