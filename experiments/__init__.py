"""The scripts behind docs/studies, in a folder for each page. _report.py says how to run one."""
