"""The chat page and the OpenAI-style API."""
