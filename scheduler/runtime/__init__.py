"""What processes are built from: loops, pools, logs, children, private files and proxies."""
