"""One module for each group, found by its name. It defines `measure(context) -> Iterator[Row]`."""
