version: v2
lint:
  use:
    - STANDARD
breaking:
  use:
    # Subscribers know a fact by its name and its fields by theirs, so none may go even if it is reserved.
    - PACKAGE
