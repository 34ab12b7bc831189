"""The numerical parts of the methods. They see arrays and token ids, never a table or a file."""
