"""The routes for programs: ours, and those that other projects' clients expect."""
