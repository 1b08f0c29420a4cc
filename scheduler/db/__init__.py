"""The store: SQLite and MySQL behind one interface."""
