"""The only part that imports ParlAI: agents, options, the teachers' base, and mends."""
