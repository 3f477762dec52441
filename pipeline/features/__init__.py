"""What is computed once for each photo and then cached: a frozen backbone's features, and soft labels."""
