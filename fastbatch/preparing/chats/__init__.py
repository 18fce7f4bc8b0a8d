"""Chats, and prompts with their completions, as ids and a mask of those to train on."""
