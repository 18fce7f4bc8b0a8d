"""Tables: the columns of any container, and what each of them means."""
