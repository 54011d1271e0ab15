"""Files and other libraries' tables, read into a `Table` or written from one."""
