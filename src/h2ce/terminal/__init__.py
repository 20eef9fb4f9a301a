"""What commands show: tables on standard output, and progress on standard error."""
