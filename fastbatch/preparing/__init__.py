"""`prepare`: from files of text or chats to a corpus of tokens."""

from fastbatch.preparing.preparation import prepare

__all__ = ["prepare"]
